#include "ops/upstream.h"

#include "ops/rotary.h"
#include "ops/topk.h"

namespace dsa::ops {

void fast_topk(const Tensor& score, const Tensor& indices, const Tensor& lengths,
               const OptionalTensor& row_starts) {
  select_top({.scores = {"score", score},
              .lengths = {"lengths", lengths},
              .starts = {"row_starts", row_starts},
              .out = {"indices", indices, Access::kWrite}});
}

void fast_topk_transform_fused(const Tensor& score, const Tensor& lengths,
                               const Tensor& dst_page_table, const Tensor& src_page_table,
                               const Tensor& cu_seqlens_q, const OptionalTensor& row_starts) {
  select_top({.scores = {"score", score},
              .lengths = {"lengths", lengths},
              .starts = {"row_starts", row_starts},
              .out = {"dst_page_table", dst_page_table, Access::kWrite},
              .table = {"src_page_table", src_page_table},
              .cu_seqlens_q = {"cu_seqlens_q", cu_seqlens_q}});
}

void fast_topk_transform_ragged_fused(const Tensor& score, const Tensor& lengths,
                                      const Tensor& topk_indices_ragged,
                                      const Tensor& topk_indices_offset,
                                      const OptionalTensor& row_starts) {
  select_top({.scores = {"score", score},
              .lengths = {"lengths", lengths},
              .starts = {"row_starts", row_starts},
              .out = {"topk_indices_ragged", topk_indices_ragged, Access::kWrite},
              .offsets = {"topk_indices_offset", topk_indices_offset}});
}

void deepseek_v4_topk_transform_512(const Tensor& scores, const Tensor& seq_lens,
                                    const Tensor& page_table, const Tensor& page_indices,
                                    int64_t page_size, const OptionalTensor& raw_indices,
                                    bool sort_output) {
  select_top({.scores = {"scores", scores},
              .lengths = {"seq_lens", seq_lens},
              .out = {"page_indices", page_indices, Access::kWrite},
              .out_positions = {"raw_indices", raw_indices, Access::kWrite},
              .table = {"page_table", page_table},
              .page_size = page_size,
              .sort_output = sort_output});
}

void rotary_embedding(const Tensor& positions, const Tensor& query, const OptionalTensor& key,
                      int64_t head_size, const Tensor& cos_sin_cache, bool is_neox) {
  if (positions.dim() != 1 && positions.dim() != 2) {
    refuse("positions must be 1-D or 2-D, but has shape ", listed(positions.sizes()));
  }
  rotate({.positions = {"positions", positions},
          .cache = {"cos_sin_cache", cos_sin_cache},
          .query = {"query", query, Access::kWrite},
          .key = {"key", key, Access::kWrite},
          .head_size = head_size,
          .is_neox = is_neox});
}

// The launch is dependent wherever the GPU allows, whatever `enable_pdl` says.
void apply_rope_pos_ids_cos_sin_cache(const Tensor& q, const Tensor& k, const Tensor& q_rope,
                                      const Tensor& k_rope, const Tensor& cos_sin_cache,
                                      const Tensor& pos_ids, bool interleave, bool /*enable_pdl*/,
                                      const OptionalTensor& v, const OptionalTensor& k_buffer,
                                      const OptionalTensor& v_buffer,
                                      const OptionalTensor& kv_cache_loc) {
  rotate_by_query_heads({.positions = {"pos_ids", pos_ids},
                         .cache = {"cos_sin_cache", cos_sin_cache},
                         .query = {"q", q},
                         .key = {"k", k},
                         .query_out = {"q_rope", q_rope, Access::kWrite},
                         .key_out = {"k_rope", k_rope, Access::kWrite},
                         .value = {"v", v},
                         .k_buffer = {"k_buffer", k_buffer, Access::kWrite},
                         .v_buffer = {"v_buffer", v_buffer, Access::kWrite},
                         .slots = {"kv_cache_loc", kv_cache_loc},
                         .is_neox = !interleave});
}

}  // namespace dsa::ops
