add_library(kernwright_pypto_examples STATIC
  add_rms_norm.cpp int8_feed_forward.cpp paged_attention.cpp rope_and_cache.cpp token_attention.cpp top_k_routing.cpp)
target_include_directories(kernwright_pypto_examples PUBLIC .)
target_link_libraries(kernwright_pypto_examples PUBLIC kernwright::pypto)
