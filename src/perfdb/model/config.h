// An object of a model's config.json. It notes which keys were read, so that the others can be refused.
#pragma once

#include <set>

#include "io/json.h"

namespace kw::perfdb {

/// The names of one key. Those that are there must agree.
struct KeyNames : std::vector<const char*> {
  using std::vector<const char*>::vector;
  KeyNames(const char* name) : std::vector<const char*>{name} {}
};

class ModelConfig {
 public:
  /// `place` names it in errors.
  ModelConfig(io::Json json, std::string place);
  static ModelConfig read(const std::string& path);

  bool contains(const char* key) const { return json_.contains(key); }
  /// Null if it is not there.
  const io::Json& value(const KeyNames& keys);
  /// From 1 up. `otherwise` is for a key that is left out or null, and if it is 0 the key must be there.
  int64_t size(const KeyNames& keys, int64_t otherwise = 0);
  /// From 0 up. `otherwise` is for a key that is left out, and null is 0.
  int64_t count(const KeyNames& keys, int64_t otherwise = 0);
  bool flag(const char* key, bool otherwise = false);
  /// Empty if it is left out.
  std::string text(const KeyNames& keys);
  std::vector<std::string> texts(const KeyNames& keys);
  Shape counts(const char* key);
  std::optional<ModelConfig> part(const char* key);

  /// The key must be left out, be null, or have one of these values.
  void expect(const char* key, const std::vector<io::Json>& values);
  /// They change nothing that we say. Spaces part the keys.
  void ignore(std::string_view keys);
  /// Those that have the same value there.
  void ignore_copies_of(const ModelConfig& other);
  /// Those that are null, false, 0 or empty.
  void ignore_if_off(std::string_view keys);
  /// Throws, with their names, if any key was neither read nor ignored. `subject` is what the object describes.
  void refuse_the_rest(std::string_view subject) const;

  /// Says that the key's value is not modelled.
  [[noreturn]] void refuse(const char* key, std::string_view why) const;
  const std::string& place() const { return place_; }

 private:
  const char* name_of_given(const KeyNames& keys) const;
  int64_t integer(const char* key, const io::Json& given, int least) const;

  io::Json json_;
  std::string place_;
  std::set<std::string, std::less<>> read_;
};

/// Those that are known to leave every family's weights, cache and kernels as they are.
void ignore_harmless_keys(ModelConfig& config);
/// Those of a multimodal model that concern only its images, video and sound.
void ignore_keys_of_towers(ModelConfig& config);

}  // namespace kw::perfdb
