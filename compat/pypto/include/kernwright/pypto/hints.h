// Hints change no result. The tile shapes go into the fit report, and the rest is ignored.
#pragma once

#include <array>
#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "kernwright/pypto/symbolic_scalar.h"

struct TileShape {
  /// Pairs for the L0 buffers and for L1. A third k is that of B in L1, where it differs from A's.
  struct Cube {
    std::array<int64_t, 2> m;
    std::array<int64_t, 3> k;
    std::array<int64_t, 2> n;
  };

  /// It applies to the operations that this thread traces next.
  static TileShape& Current();

  template <typename... Sizes>
    requires(std::convertible_to<Sizes, int64_t> && ...)
  void SetVecTile(const Sizes&... sizes) {
    vector_ = {static_cast<int64_t>(sizes)...};
  }
  void SetVecTile(const std::vector<int64_t>& sizes) { vector_ = sizes; }
  void SetCubeTile(const std::array<int64_t, 2>& m, const std::array<int64_t, 3>& k, const std::array<int64_t, 2>& n,
                   bool /*split_k*/ = false) {
    cube_ = {m, k, n};
  }
  void SetMatrixSize(const std::vector<int64_t>& /*sizes*/) const {}

 private:
  friend struct npu::tile_fwk::detail::Access;
  std::vector<int64_t> vector_;
  Cube cube_{};
};

namespace npu::tile_fwk {

inline constexpr int TILE_VEC_DIMS = 2;
inline constexpr int TILE_VEC_FOUR_DIMS = 4;
inline constexpr int TILE_CUBE_DIMS = 6;

struct RoPETileShapeConfig {
  std::vector<int64_t> twoDimsTileShape;
  std::vector<int64_t> threeDimsTileShape;
  std::vector<int64_t> fourDimsTileShape;
  std::vector<int64_t> fiveDimsTileShape;
};

struct RoPETileShapeConfigNew {
  std::vector<int64_t> threeDimsTileShape;
  std::vector<int64_t> fourDimsTileShapeQ;
  std::vector<int64_t> fourDimsTileShapeK;
  std::vector<int64_t> fiveDimsTileShape;
};

struct PaTileShapeConfig {
  int headNumQTile;
  std::array<int, TILE_VEC_DIMS> v0TileShape;
  std::array<int, TILE_CUBE_DIMS> c1TileShape;
  std::array<int, TILE_VEC_DIMS> v1TileShape;
  std::array<int, TILE_CUBE_DIMS> c2TileShape;
  std::array<int, TILE_VEC_DIMS> v2TileShape;
};

struct IfaTileShapeConfig {
  int blockSize;
  int headNumQTile;
  std::array<int, TILE_VEC_DIMS> v0TileShape;
  std::array<int, TILE_CUBE_DIMS> c1TileShape;
  std::array<int, TILE_VEC_DIMS> v1TileShape;
  std::array<int, TILE_CUBE_DIMS> c2TileShape;
  std::array<int, TILE_VEC_DIMS> v2TileShape;
};

enum class MachineScheduleConfig : uint8_t { DEFAULT_SCH, L2CACHE_AFFINITY_SCH, MULTI_CORE_FAIR_SCH };

inline constexpr const char* CUBE_NBUFFER_SETTING = "cube_nbuffer_setting";
inline constexpr const char* CUBE_L1_REUSE_SETTING = "cube_l1_reuse_setting";
inline constexpr const char* VEC_NBUFFER_SETTING = "vec_nbuffer_setting";
inline constexpr const char* MG_COPYIN_UPPER_BOUND = "mg_copyin_upper_bound";
inline constexpr const char* SG_PARALLEL_NUM = "sg_parallel_num";
inline constexpr const char* SG_PG_LOWER_BOUND = "sg_pg_lower_bound";
inline constexpr const char* SG_SET_SCOPE = "sg_set_scope";
inline constexpr const char* DEVICE_SCHED_MODE = "device_sched_mode";
inline constexpr const char* KEY_COMBINE_AXIS = "combine_axis";
inline constexpr const char* KEY_DISABLE_PASS = "disable_pass";
inline constexpr const char* KEY_CODEGEN_SUPPORT_TILE_TENSOR = "codegen_support_tile_tensor";

/// The powers of two up to `most`, which must be positive.
std::set<int> PowersOf2(int most, detail::Place place = detail::Place());

namespace config {

inline void SetSemanticLabel(const std::string& /*label*/) {}
inline void SetBuildStatic(bool /*is_static*/) {}
void SetPassOption(const std::string& /*key*/, const auto& /*value*/) {}
void SetRuntimeOption(const std::string& /*key*/, const auto& /*value*/) {}
void SetOperationOption(const std::string& /*key*/, const auto& /*value*/) {}
void SetCodeGenOption(const std::string& /*key*/, const auto& /*value*/) {}
void SetHostOption(const std::string& /*key*/, const auto& /*value*/) {}
void SetCodeGenConfig(const std::string& /*key*/, const auto& /*value*/) {}
void SetPassConfig(const std::string& /*strategy*/, const std::string& /*pass*/, const std::string& /*key*/,
                   const auto& /*value*/) {}

}  // namespace config
}  // namespace npu::tile_fwk
