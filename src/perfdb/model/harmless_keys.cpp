// The keys of a config.json that no prediction depends on.
#include "perfdb/model/config.h"

namespace kw::perfdb {
namespace {

/// Where a file came from, and how a library loads or calls the model.
constexpr std::string_view kBookkeeping =
    "_name_or_path name_or_path _commit_hash _from_model_config _attn_implementation _attn_implementation_autoset "
    "_attn_implementation_internal attn_implementation _flash_attn_2_enabled transformers_version "
    "transformers.js_config unsloth_version unsloth_fixed auto_map tokenizer_class use_cache cache_implementation "
    "return_dict torchscript use_bfloat16 tf_legacy_loss output_attentions output_hidden_states "
    "output_router_logits chunk_size_feed_forward is_decoder id2label label2id problem_type finetuning_task "
    "task_specific_params pretraining_tp ep_size is_llama_config num_logits_to_keep use_flash_attention "
    "use_flash_attn ignore_index model_max_length use_mamba_kernels use_mambapy use_associative_scan";
/// Tokens, and settings for generating them.
constexpr std::string_view kGeneration =
    "bos_token_id eos_token_id pad_token_id sep_token_id unk_token_id mask_token_id decoder_start_token_id "
    "forced_bos_token_id forced_eos_token_id bad_words_ids suppress_tokens begin_suppress_tokens prefix do_sample "
    "temperature top_k top_p typical_p min_length max_length early_stopping num_beams num_beam_groups "
    "num_return_sequences diversity_penalty length_penalty repetition_penalty no_repeat_ngram_size "
    "encoder_no_repeat_ngram_size exponential_decay_length_penalty remove_invalid_values output_scores "
    "return_dict_in_generate";
/// What only training reads.
constexpr std::string_view kTraining =
    "initializer_range attention_dropout attention_probs_dropout_prob hidden_dropout hidden_dropout_prob "
    "classifier_dropout embedding_dropout residual_dropout embd_pdrop resid_pdrop gradient_checkpointing "
    "aux_loss_alpha seq_aux router_aux_loss_coef router_z_loss_coef router_jitter_noise";
/// Constants and functions that change values, but no shape.
constexpr std::string_view kArithmetic =
    "hidden_act hidden_activation rms_norm_eps layer_norm_eps layer_norm_epsilon layernorm_epsilon norm_eps "
    "norm_epsilon "
    "max_position_embeddings original_max_position_embeddings initial_context_length max_sequence_length rope_theta "
    "rope_scaling rope_parameters rope_interleave rope_interleaved rope_local_base_freq swa_rope_theta "
    "indexer_rope_interleave partial_rotary_factor rotary_dim rotary_pct rotary_emb_base use_mrope "
    "query_pre_attn_scalar attn_logit_softcapping final_logit_softcapping attention_multiplier embedding_multiplier "
    "residual_multiplier logits_scaling attention_value_scale attn_scale attn_temperature_tuning floor_scale "
    "clip_qkv swiglu_alpha swiglu_limit n_group topk_group topk_method norm_topk_prob scoring_func "
    "routed_scaling_factor use_routing_bias moe_router_dtype moe_norm_min";
/// Features that a family may lack, and that its files may still name in order to switch them off.
constexpr std::string_view kHarmlessIfOff =
    "is_encoder_decoder tie_encoder_decoder add_cross_attention cross_attention_hidden_size pruned_heads "
    "sliding_window use_sliding_window use_bidirectional_attention attention_bias qkv_bias mlp_bias use_bias "
    "lm_head_bias use_qk_norm qk_layernorm n_shared_experts shared_expert_intermediate_size "
    "shared_intermediate_size expert_intermediate_size mlp_only_layers layer_types quantization_config "
    "compression_config num_reward_heads";
/// They describe the other towers, or the tokens that stand for their results.
constexpr std::string_view kOfTowers =
    "vision_config audio_config image_token_id image_token_index video_token_id video_token_index audio_token_id "
    "vision_token_id vision_start_token_id vision_end_token_id boi_token_id boi_token_index eoi_token_id "
    "eoi_token_index boa_token_id eoa_token_id eoa_token_index media_placeholder_token_id video_placeholder "
    "use_unified_vision_chunk mm_tokens_per_image vision_soft_tokens_per_image vision_feature_layer "
    "spatial_merge_size multimodal_projector_bias projector_hidden_act projection_hidden_size "
    "projection_layer_norm_eps language_model_only image_placeholder img_token_compression_config image_grid_pinpoints "
    "image_seq_length process_image_mode vision_feature_select_strategy projector_hidden_size projector_bias";

}  // namespace

void ignore_harmless_keys(ModelConfig& config) {
  for (const std::string_view keys : {kBookkeeping, kGeneration, kTraining, kArithmetic}) config.ignore(keys);
  config.ignore_if_off(kHarmlessIfOff);
}

void ignore_keys_of_towers(ModelConfig& config) { config.ignore(kOfTowers); }

}  // namespace kw::perfdb
