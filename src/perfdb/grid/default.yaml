# Kernwright's own grid. Its tensors are in the profiler's slots, and its sizes are those of today's open models.
patterns:
  matmul:
    iterators:
      rows: &rows [1, 2, 4, 8, 16, 24, 32, 48, 64, 128, 256, 512, 1024, 2048, 4096, 8192]
    model_nk_pairs: true
    fallback_iterators:
      N: &widths [256, 512, 768, 1024, 1536, 2048, 3072, 4096, 5120, 7168, 8192, 12288, 18432, 25600]
      K: *widths
    inputs: ["(rows, K)", "(N, K)"]
    outputs: ["(rows, N)"]
  int8_matmul:
    iterators: {rows: *rows}
    model_nk_pairs: true
    fallback_iterators: {N: *widths, K: *widths}
    inputs: ["(rows, K)", "(align(N, 32) // 32, align(K, 16) // 16, 16, 32)", "(align(N, 32),)", "(align(N, 32),)"]
    outputs: ["(rows, align(N, 32))"]
  batched:
    iterators: &batches {heads: [2, 8, 32, 128], rows: *rows, K: [128, 192, 512], columns: [128, 256, 512]}
    inputs: &batched_operands ["(heads, rows, K)", "(heads, K, columns)"]
    outputs: ["(heads, rows, columns)"]
  batched_by_row:
    iterators: *batches
    inputs: *batched_operands
    outputs: ["(rows, heads, columns)"]
  batched_by_head:
    iterators: *batches
    inputs: ["(rows, heads, K)", "(heads, K, columns)"]
    outputs: ["(rows, heads, columns)"]

  one_matrix:
    iterators: &matrices {rows: *rows, width: *widths}
    inputs: [&matrix "(rows, width)"]
    outputs: [*matrix]
  elementwise_binary: {iterators: *matrices, inputs: [*matrix, *matrix], outputs: [*matrix]}
  masked: {iterators: *matrices, inputs: [*matrix, *matrix, "()"], outputs: [*matrix]}
  selected: {iterators: *matrices, inputs: [*matrix, *matrix, *matrix], outputs: [*matrix]}
  clamped: {iterators: *matrices, inputs: [*matrix, "(1,)", "(1,)"], outputs: [*matrix]}
  filled: {iterators: *matrices, inputs: ["(2,)", "()"], outputs: [*matrix]}
  scanned: {iterators: *matrices, inputs: [*matrix, "()"], outputs: [*matrix]}
  summed: {iterators: *matrices, inputs: [*matrix, "(1,)"], outputs: ["(rows, 1)"]}
  sorted: {iterators: *matrices, inputs: [*matrix], outputs: [*matrix, *matrix]}
  wrapped: {iterators: *matrices, inputs: [*matrix, "(2,)"], outputs: [*matrix]}
  gated: {iterators: *matrices, inputs: ["(rows, 2 * width)"], outputs: [*matrix]}

  norm: {iterators: *matrices, inputs: [*matrix, &vector "(width,)"], outputs: [*matrix, "(rows, 1)"]}
  residual_norm: {iterators: *matrices, inputs: [*matrix, *matrix, *vector], outputs: &sums [*matrix, "(rows, 1)", *matrix]}
  shifted_residual_norm: {iterators: *matrices, inputs: [*matrix, *matrix, *vector, *vector], outputs: *sums}
  quantised_residual_norm:
    iterators: *matrices
    inputs: [*matrix, *matrix, *vector, *vector]
    outputs: [*matrix, "()", *matrix, "(rows,)", "()"]
  centred_norm: {iterators: *matrices, inputs: [*matrix, *vector, *vector], outputs: [*matrix, "(rows, 1)", "(rows, 1)"]}
  scaled_norm: {iterators: *matrices, inputs: [*matrix, *vector, *vector, "(1,)", "(1,)"], outputs: [*matrix]}
  scaled_residual_norm:
    iterators: *matrices
    inputs: [*matrix, *matrix, *vector, *vector, "()", *vector]
    outputs: [*matrix, *matrix]
  scaled_by_column: {iterators: *matrices, inputs: [*matrix, *vector, *vector], outputs: [*matrix]}
  scaled_by_row: {iterators: *matrices, inputs: [*matrix], outputs: [*matrix, "(rows,)"]}

  stacked: {iterators: *matrices, inputs: [*matrix, *matrix], outputs: ["(2, rows, width)"]}
  joined: {iterators: *matrices, inputs: [*matrix, *matrix], outputs: ["(rows, 2 * width)"]}
  repeated: {iterators: *matrices, inputs: [*matrix, "(2,)"], outputs: ["(2 * rows, width)"]}
  broadcast: {iterators: *matrices, inputs: ["(1, width)", "(2,)"], outputs: [*matrix]}
  transposed: {iterators: *matrices, inputs: [*matrix, "(2,)"], outputs: ["(width, rows)"]}
  sliced: {iterators: *matrices, inputs: [*matrix, "(2,)", "(2,)"], outputs: ["(rows, width // 2)"]}
  strided: {iterators: *matrices, inputs: ["(2 * rows * width,)", "(2,)", "(2,)", "(1,)"], outputs: [*matrix]}
  padded: {iterators: *matrices, inputs: [*matrix, "(4,)", "()"], outputs: ["(align(rows + 1, 16), width)"]}
  looked_up:
    iterators: &lookups {entries: [512, 8192, 32768, 151936], rows: *rows, width: [128, 576, 2048, 5120, 7168]}
    inputs: ["(entries, width)", "(rows,)", "(1,)"]
    outputs: [*matrix]
  indexed: {iterators: *lookups, inputs: ["(entries, width)", "(1,)", "(2,)", "(rows,)"], outputs: [*matrix]}
  scattered:
    iterators: &updates {entries: [16384, 131072], rows: *rows, width: [128, 576, 2048]}
    inputs: [&table "(entries, width)", "(rows, 1)", *matrix]
    outputs: [*table]
  put: {iterators: *updates, inputs: [*table, *matrix, "(1,)", "(2,)", "(rows,)"], outputs: [*table]}
  filled_by_index: {iterators: *matrices, inputs: [*matrix, "(align(rows, 16) // 16,)", "()"], outputs: [*matrix]}
  picked:
    iterators: &picks {rows: *rows, width: [128, 256, 4096, 32000], chosen: [1, 8, 128]}
    inputs: [*matrix, &choices "(rows, chosen)"]
    outputs: [*choices]
  placed: {iterators: *picks, inputs: [*matrix, *choices, *choices], outputs: [*matrix]}
  repeated_by_row: {iterators: *matrices, inputs: [*matrix, "(rows,)"], outputs: ["(2 * rows, width)"]}
  counted:
    iterators: {rows: *rows, chosen: [4, 8], experts: [32, 128, 256, 384]}
    inputs: [*choices, "()", "()"]
    outputs: ["(experts,)"]

  greedy:
    iterators: &logits {rows: [1, 2, 4, 8, 16, 32, 64, 256], width: [8192, 32000, 49152, 129280, 151936]}
    inputs: [*matrix, "()"]
    outputs: ["(rows,)"]
  nucleus: {iterators: *logits, inputs: [*matrix, *matrix, "(rows,)", "(rows,)"], outputs: [*matrix]}
  expanded:
    iterators: {rows: [1, 2, 4, 8, 16, 32, 64, 256], drafts: [1, 2, 4]}
    inputs: ["(rows,)", "(rows,)"]
    outputs: [&drafted "(rows * drafts,)"]
  rejected_counts: {iterators: {rows: *rows}, inputs: ["(rows,)", "(rows,)", "(rows + 1,)"], outputs: ["(rows,)", "(rows,)"]}
  recovered:
    iterators: &drafts {rows: [1, 2, 4, 8, 16, 32, 64], drafts: [1, 2, 4], width: [8192, 32000, 129280, 151936]}
    inputs: ["(rows,)", *drafted, &probabilities "(rows * drafts, width)", *probabilities, *matrix]
    outputs: [*drafted]
  accepted:
    iterators: *drafts
    inputs: [&sampled "(rows, drafts + 1)", "(rows,)", *drafted, *probabilities, *probabilities, "(rows,)", *drafted,
             *drafted, "(rows,)"]
    outputs: [*sampled]

  rotary:
    iterators: {rows: *rows, heads: [4, 8, 32, 64], kv_heads: [1, 8], size: [64, 128]}
    constraints: ["kv_heads <= heads"]
    inputs: [&queries "(rows, heads, size)", &keys "(rows, kv_heads, size)", "(8192, size)", "(rows,)"]
    outputs: [*queries, *keys]
  single_rotary:
    iterators: {rows: *rows, heads: [1, 32, 64], size: [128], turned: [64, 128]}
    inputs: [*queries, "(rows, turned // 2)", "(rows, turned // 2)"]
    outputs: [*queries]
  rotary_by_channel:
    iterators: {rows: *rows, heads: [4, 8, 32, 64], kv_heads: [1, 8], size: [64, 128]}
    constraints: ["kv_heads <= heads"]
    inputs: ["(1, rows, heads, size)", "(1, rows, kv_heads, size)", "(1, rows, 1, size)", "(1, rows, 1, size)"]
    outputs: ["(1, rows, heads, size)", "(1, rows, kv_heads, size)"]
  latent_rotary:
    iterators: {rows: *rows, heads: [8, 16, 32, 64, 128]}
    inputs: [&turned "(rows, heads, 1, 64)", &angles "(rows, 1, 1, 64)", *angles]
    outputs: [*turned]
  latent_cache_write:
    iterators: {rows: *rows, rank: [256, 512]}
    inputs: ["(rows, 1, 1, rank + 64)", "(rank,)", *angles, *angles, "(rows,)",
             &rotary_pages "(128, 128, 1, 64)", &latent_pages "(128, 128, 1, rank)"]
    outputs: [*rotary_pages, *latent_pages, *angles, "(rows, 1, 1, rank)"]
  latent_cache_read:
    iterators: {rows: *rows, rank: [256, 512], sequences: [1, 4, 16]}
    inputs: [*latent_pages, *rotary_pages, "(sequences, align(rows, 128 * sequences) // (128 * sequences))",
             "(sequences,)", "(rows, 1, rank)", "(rows, 1, 64)", "(sequences,)"]
    outputs: ["(rows, 1, rank)", "(rows, 1, 64)"]
  latent_projections:
    iterators: {rows: [1, 2, 4, 8, 16, 32, 64, 128, 256, 1024], hidden: [2048, 7168], heads: [4, 8, 16, 32, 128], rank: [512]}
    inputs: ["(rows, hidden)", "(66, hidden // 16, 16, 32)", "(2112,)", "(1536,)", "(1536,)", "(6 * heads, 96, 16, 32)",
             "(192 * heads,)", "(rank,)", "(rows, 64)", "(rows, 64)", "(heads, 128, rank)", "(8, 128, 1, rank)",
             "(8, 128, 1, 64)", "(rows,)", "(1,)", "(1,)", "(2112,)", "(1,)", "(1,)", "(192 * heads,)"]
    outputs: ["(rows, heads, rank)", "(8, 128, 1, rank)", "(rows, heads, 64)", "(8, 128, 1, 64)", "(rows, 1536)"]
  indexer:
    iterators: &sparse_steps
      sequences: [1, 4, 16]
      rows: [1, 4, 16, 64, 256, 1024]
      pages: [4, 16, 64, 256]
      heads: [16, 32, 64, 128]
    constraints: &fitting_queries ["sequences <= rows", "rows <= 128 * pages * sequences"]
    inputs: ["(rows, heads, 128)", "(sequences * pages, 128, 1, 128)", "(rows, heads)", "(sequences,)", "(sequences,)",
             "(sequences, pages)"]
    outputs: ["(rows, 1, 2048)"]
  listed_attention:
    iterators: *sparse_steps
    constraints: *fitting_queries
    inputs: ["(rows, heads, 512)", &latents "(sequences * pages, 128, 1, 512)", *latents, "(rows, 1, 2048)",
             "(sequences, pages)", "(sequences,)", "(sequences,)", "(rows, heads, 64)", "(sequences * pages, 128, 1, 64)"]
    outputs: ["(rows, heads, 512)"]
  cache_write:
    iterators: {rows: *rows, kv_heads: [1, 2, 4, 8], size: [64, 128]}
    inputs: [*keys, *keys, &pages "(128, 128, kv_heads, size)", *pages, "(rows,)"]
    outputs: [*pages, *pages]
  merged_attention:
    iterators: {rows: *rows, heads: [8, 64], size: [128, 512]}
    inputs: [&logs "(rows * heads,)", *logs, &parts "(rows * heads, size)", *parts]
    outputs: [*parts, *logs]
  routing:
    iterators: {rows: *rows, experts: [32, 128, 256, 384], chosen: [4, 8]}
    inputs: ["(rows, experts)", "()"]
    outputs: ["(rows, chosen)", "(rows, chosen)"]
  permuted:
    iterators: &routed {rows: *rows, width: [2048, 4096, 7168], chosen: [4, 8]}
    inputs: [*matrix, *choices]
    outputs: [&copies "(rows * chosen, width)", &places "(rows * chosen,)"]
  unpermuted: {iterators: *routed, inputs: [*copies, *places, *choices], outputs: [*matrix]}
  experts:
    iterators: {rows: *rows, groups: [1, 4, 16], K: [512, 2048, 7168], columns: [512, 2048, 4096]}
    inputs: ["(rows, K)", "(groups, K, columns)", "()", "(groups, columns)", "()", "()", "()", "(groups,)", "(rows,)"]
    outputs: ["(rows, columns)"]

  attention: {generator_function: _theory_fused_attention}
  qkv: {generator_function: _theory_split_qkv_rmsnorm_rope}
  expert_layer: {generator_function: _theory_dfc}

assignments:
  _triton_rope: rotary
  _triton_rope_1: rotary
  _triton_rope_siso: single_rotary
  Add: elementwise_binary
  AddAiCore: elementwise_binary
  AddRmsNorm: residual_norm
  AddRmsNormBias: shifted_residual_norm
  AddRmsNormDynamicQuant: quantised_residual_norm
  AddRmsNormDynamicQuantAiCore: quantised_residual_norm
  AddRmsNormQuant: scaled_residual_norm
  ApplyRotaryPosEmb: rotary_by_channel
  ApplyTopKTopPCustom: nucleus
  ApplyTopKTopPWithSorted: nucleus
  ArgMaxV2: greedy
  AscendQuantV2: scaled_by_column
  AscendQuantV2Aicore: scaled_by_column
  AsStrided: strided
  AsStridedAiCore: strided
  AttentionUpdate: merged_attention
  batch_matmul_transpose_0: batched_by_head
  BatchMatMulNd: batched
  BatchMatMulV2: batched
  BroadcastTo: broadcast
  Cast: one_matrix
  CastAiCore: one_matrix
  ClipByValueV2: clamped
  ConcatD: joined
  Cumsum: scanned
  DispatchFFNCombine: expert_layer
  DynamicQuant: scaled_by_row
  Equal: elementwise_binary
  expand_kernel: expanded
  Fill: filled
  FloorDiv: elementwise_binary
  FloorMod: elementwise_binary
  FusedInferAttentionScore: attention
  GatherElementsV2: picked
  GatherV2: looked_up
  GatherV2AiCore: looked_up
  GatherV3: looked_up
  Greater: elementwise_binary
  GreaterEqual: elementwise_binary
  GroupedMatmul: experts
  GroupedMatmulSwigluQuant: experts
  HistogramV2: counted
  Index: indexed
  IndexFill: filled_by_index
  IndexPutV2: put
  InplaceAddRmsNorm: residual_norm
  InterleaveRope: latent_rotary
  KvRmsNormRopeCache: latent_cache_write
  LayerNormV3: centred_norm
  LayerNormV3WithImplMode: centred_norm
  Less: elementwise_binary
  LessAiCore: elementwise_binary
  LightningIndexer: indexer
  LightningIndexerVllm: indexer
  LinearIndex: wrapped
  Log: one_matrix
  LogicalAnd: elementwise_binary
  LogicalAndAiCore: elementwise_binary
  LogicalNot: one_matrix
  LogicalNotAiCore: one_matrix
  MaskedFill: masked
  MaskedFillAiCore: masked
  MatMul: matmul
  MatMulCommon: matmul
  MatMulV2: matmul
  MatMulV3: matmul
  mla_preprocess_0_mix_aic: latent_projections
  MoeGatingTopK: routing
  MoeTokenPermute: permuted
  MoeTokenUnpermute: unpermuted
  Mul: elementwise_binary
  MulAiCore: elementwise_binary
  Muls: one_matrix
  muls_add_kernel: elementwise_binary
  Neg: one_matrix
  NotEqual: elementwise_binary
  Pack: stacked
  PadV3: padded
  PadV3AiCore: padded
  PagedCacheLoadNdKernel: latent_cache_read
  prepare_inputs_padded_kernel: rejected_counts
  QuantBatchMatmulV3: int8_matmul
  RealDiv: elementwise_binary
  ReduceSum: summed
  rejection_random_sample_kernel: accepted
  RepeatInterleave: repeated_by_row
  reshape_and_cache_200000000: cache_write
  ReshapeAndCacheNdKernel: cache_write
  RmsNorm: norm
  RmsNormQuant: scaled_norm
  sample_recovered_tokens_kernel: recovered
  ScatterElementsV2: placed
  ScatterNdUpdate: scattered
  ScatterNdUpdateAiCore: scattered
  SelectV2: selected
  Slice: sliced
  SliceAiCore: sliced
  SoftmaxV2: one_matrix
  Sort: sorted
  SparseFlashAttention: listed_attention
  split_qkv_rmsnorm_rope_kernel: qkv
  split_qkv_rmsnorm_rope_kernel_0: qkv
  Sub: elementwise_binary
  SubAiCore: elementwise_binary
  SwiGlu: gated
  TensorMove: one_matrix
  TensorMoveAiCore: one_matrix
  Tile: repeated
  Transpose: transposed
  TransposeAiCore: transposed
  TransposeBatchMatMul: batched_by_row
  ZerosLike: one_matrix
