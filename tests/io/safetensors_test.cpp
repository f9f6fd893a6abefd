#include "support.h"
#include "support/files.h"

namespace kw::test {
namespace {

class Safetensors : public testing::Test {
 protected:
  std::string error_reading(const std::string& contents) {
    write_file(path, contents);
    return error_of([&] { read_safetensors(path); });
  }
  std::string error_with(const std::string& header, size_t data_bytes) {
    const uint64_t length = header.size();
    return error_reading(std::string(reinterpret_cast<const char*>(&length), 8) + header +
                         std::string(data_bytes, '\0'));
  }
  static std::string entry(const std::string& dtype, const std::string& shape, const std::string& offsets,
                           const std::string& name = "a") {
    return fmt::format(R"("{}":{{"dtype":"{}","shape":[{}],"data_offsets":[{}]}})", name, dtype, shape, offsets);
  }
  std::string error_with(const std::vector<std::string>& entries, size_t data_bytes) {
    return error_with(fmt::format("{{{}}}", fmt::join(entries, ",")), data_bytes);
  }

  TemporaryFolder folder;
  std::string path = folder / "file.safetensors";
};

TEST_F(Safetensors, RoundTripsEveryTypeAndLayout) {
  const Tensor matrix = counting(i32, {2, 3});
  NamedTensors tensors{{"empty", Tensor::zeros(f32, {0, 3})},
                       {"scalar \"x\"", Tensor::from(i64, {}, {-9})},
                       {"transposed", Tensor::view(matrix.data(), i32, {3, 2}, {1, 3})}};
  for (const DType dtype : kAllDTypes) tensors.emplace(name_of(dtype), counting(dtype, {3}, -1));
  write_safetensors(path, tensors);
  const NamedTensors back = read_safetensors(path);
  ASSERT_EQ(back.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(back.at(name).dtype(), tensor.dtype());
    EXPECT_EQ(back.at(name).shape(), tensor.shape());
    EXPECT_EQ(values(back.at(name)), values(tensor));
  }
}

TEST_F(Safetensors, EveryTruncationIsNamed) {
  write_safetensors(path, {{"a", counting(f32, {5})}, {"b", counting(i8, {3})}});
  const std::string whole = read_file(path);
  for (size_t length = 0; length < whole.size(); ++length)
    ASSERT_THAT(error_reading(whole.substr(0, length)), AllOf(testing::StartsWith(path), HasSubstr("truncated")))
        << length;
}

TEST_F(Safetensors, InconsistentHeadersAreNamed) {
  using Entries = std::vector<std::string>;
  const std::string good = entry("F32", "2", "0,8");
  EXPECT_EQ(error_with(Entries{R"("__metadata__":{"format":"pt"})", good}, 8), "no error");
  EXPECT_THAT(error_with(Entries{entry("F32", "3", "0,8")}, 8), HasSubstr("`a` is F32 [3], which takes 12 bytes"));
  EXPECT_THAT(error_with(Entries{entry("C64", "1", "0,8")}, 8), HasSubstr("`a` is complex64"));
  EXPECT_THAT(error_with(Entries{entry("F32", "-2", "0,8")}, 8), HasSubstr("`a` needs `shape`"));
  EXPECT_THAT(error_with(Entries{entry("F32", "4611686018427387904,4", "0,0")}, 0), HasSubstr("too large"));
  EXPECT_THAT(error_with(Entries{entry("F32", "2", "8,0")}, 8), HasSubstr("not a start and an end"));
  EXPECT_THAT(error_with(Entries{entry("F32", "2", "4,12")}, 12), HasSubstr("gap"));
  EXPECT_THAT(error_with(Entries{good, entry("F32", "2", "4,12", "b")}, 12), HasSubstr("overlaps"));
  EXPECT_THAT(error_with(Entries{good, good}, 8), HasSubstr("`a` twice"));
  EXPECT_THAT(error_with(Entries{good}, 9), HasSubstr("1 bytes at its end"));
  EXPECT_THAT(error_with(Entries{R"("a":5)"}, 0), HasSubstr("`a` needs a `dtype`"));
  EXPECT_THAT(error_with("[1]", 0), HasSubstr("not a JSON object"));
  EXPECT_THAT(error_with("{\"a\":", 0), HasSubstr("not valid JSON"));
  EXPECT_THAT(error_with(std::string(1'000'000, '['), 0), HasSubstr("nests too deeply"));
  EXPECT_THAT(error_reading("just some text"), HasSubstr("not a safetensors file"));
}

TEST_F(Safetensors, ChosenTensorsAreReadWhateverTheOthersAre) {
  EXPECT_THAT(error_with(std::vector{entry("F3", "8", "0,3"), entry("U8", "2", "3,5", "b")}, 5),
              HasSubstr("`a` has the type F3"));
  EXPECT_THAT(safetensors_names(path), testing::ElementsAre("a", "b"));
  EXPECT_EQ(read_safetensors(path, {"b"}).at("b").dtype(), u8);
  EXPECT_EQ(read_safetensors(path, {"b"}, hif8).at("b").dtype(), hif8);
  EXPECT_THAT(error_of([&] { read_safetensors(path, {"c"}); }), HasSubstr("needs a tensor `c`, but has: a, b"));
}

TEST_F(Safetensors, PathsThatFailAreNamed) {
  EXPECT_THAT(error_of([&] { read_safetensors(path); }), AllOf(HasSubstr(path), HasSubstr("No such file")));
  EXPECT_THAT(error_of([&] { write_safetensors(folder / "missing/x", {}); }), HasSubstr("cannot write"));
}

}  // namespace
}  // namespace kw::test
