// Declares what PyPTO's own nsa_selected_attention.cpp defines.
#pragma once

#include "tilefwk/tilefwk.h"

namespace npu::tile_fwk {

struct SATileShapeConfig {
  std::array<int, TILE_VEC_DIMS> kvSlcV0TileShape;
  int gTile;  ///< Query heads in a step. It must divide the heads of a group.
  int sKvTile;
  std::array<int, TILE_CUBE_DIMS> c1TileShape;
  std::array<int, TILE_VEC_DIMS> v1TileShape;
  std::array<int, TILE_CUBE_DIMS> c2TileShape;
  std::array<int, TILE_VEC_DIMS> v2TileShape;
};

void SelectedAttention(Tensor& indices, Tensor& latent_cache, Tensor& rotary_cache, Tensor& lengths,
                       Tensor& block_table, const Tensor& q, const Tensor& q_rope, Tensor& out, int heads, int kv_heads,
                       float scale, int front, int near, int topk, int page_size, int compressed_block_size,
                       int block_size, SATileShapeConfig tiles);
void SelectedAttentionCompute(Tensor& indices, Tensor& latent_cache, Tensor& rotary_cache, Tensor& lengths,
                              Tensor& block_table, const Tensor& q, const Tensor& q_rope, Tensor& out, int heads,
                              int kv_heads, float scale, int front, int near, int topk, int page_size,
                              int compressed_block_size, int block_size, SATileShapeConfig tiles, bool debug = false);
void SelectedAttentionFlashCompute(Tensor& indices, Tensor& latent_cache, Tensor& rotary_cache, Tensor& lengths,
                                   Tensor& block_table, const Tensor& q, const Tensor& q_rope, Tensor& out, int heads,
                                   int kv_heads, float scale, int front, int near, int topk, int page_size,
                                   int compressed_block_size, int block_size, SATileShapeConfig tiles,
                                   bool debug = false);

}  // namespace npu::tile_fwk
