#include "backend/cpu/gather.h"

#include "backend/cpu/casts.h"

namespace kw::cpu {
namespace {

/// The 32-bit lanes of the register that a variable permute works on, or 0 if there is none for such a vector.
int permuted_lanes(const Code& code, const Reg& vector) {
  if (code.has_avx512_for(vector)) return 16;
  return code.has_features(cpu_features("avx2")) && vector.lanes() % 8 == 0 ? 8 : 0;
}

/// `table` is two registers long.
Reg look_up(Code& code, const Reg& table, const Reg& indices) {
  const int lanes = table.lanes() / 2;
  const Reg low = some_lanes(table, 0, lanes), high = some_lanes(table, lanes, lanes);
  Regs parts;
  for (int first = 0; first < indices.lanes(); first += lanes) {
    const Reg at = some_lanes(indices, first, lanes);
    const auto from = [&](const Reg& half) { return code.intrinsic("llvm.x86.avx2.permd", {}, {half, at}); };
    parts.push_back(lanes == 16 ? code.intrinsic("llvm.x86.avx512.vpermi2var.d.512", {}, {low, at, high})
                                : (at < lanes).choose(from(low), from(high)));
  }
  return joined(parts);
}

}  // namespace

Reg look_up_constant(Code& code, const Regs& entries, const Reg& indices) {
  const auto bits_of_entry = [&](size_t i) {
    const Reg& entry = entries[i % entries.size()];
    return entry.is_float() ? as_bits(code, entry) : entry;
  };
  const auto table = [&](int lanes, int bits) {
    Reg all = bits_of_entry(0).resize(bits, false).splat(lanes);
    for (int i = 1; i < lanes; ++i) all = all.with_lane(i, bits_of_entry(i).resize(bits, false));
    return all;
  };
  const int bytes = std::min(indices.lanes(), 4 * code.lanes());
  if (entries[0].bits() == 8 && bytes >= 16 && (code.is_arm() || code.has_features(cpu_features("avx2")))) {
    const std::string_view name = code.is_arm() ? "llvm.aarch64.neon.tbl1"
                                  : bytes == 16 ? "llvm.x86.ssse3.pshuf.b.128"
                                  : bytes == 32 ? "llvm.x86.avx2.pshuf.b"
                                                : "llvm.x86.avx512.pshuf.b.512";
    return in_parts(indices.resize(8), bytes, [&](const Reg& part) {
      return code.intrinsic(name, std::vector(code.is_arm() ? 1 : 0, part.type()), {table(bytes, 8), part});
    });
  }
  if (const int lanes = indices.lanes() > 0 ? permuted_lanes(code, indices) : 0; lanes > 0)
    return look_up(code, table(2 * lanes, 32), indices.resize(32))
        .resize(entries[0].bits())
        .convert(LLVMBitCast, entries[0].type());
  Reg found = entries[0];
  for (size_t i = 1; i < entries.size(); ++i) found = indices.equals(i).choose(entries[i], found);
  return found;
}

Reg gather_lanes(Context& context, int tensor, const Position& place, const Reg& wanted) {
  Code& code = context.code;
  const View& view = context.tensors[tensor];
  const auto from_memory = [&] { return Regs{view.gather(code, place, wanted)}; };
  const auto varies = [](const Reg& index) { return index.lanes() > 0; };
  const auto along = std::ranges::find_if(place.index, varies);
  const auto axis = static_cast<int>(along - place.index.begin());
  if (wanted.known() != 1 || std::ranges::count_if(place.index, varies) != 1 || !context.sizes.contains(tensor) ||
      view.blocks.axis >= 0 || view.strides[axis].known() != 1 || size_of(view.dtype) > 4 || view.dtype == boolean)
    return from_memory()[0];
  const int entries = 2 * permuted_lanes(code, *along);
  if (entries == 0) return from_memory()[0];

  const Reg size = context.sizes[tensor][axis];
  const bool has_masks =
      context.target.vector.masked_bytes > 0 && size_of(view.dtype) >= context.target.vector.masked_bytes;
  const bool may_be_shorter = has_masks || size.known();
  const auto from_registers = [&] {
    Position whole{place.index, axis, entries, may_be_shorter ? size : Reg()};
    whole.index[axis] = code.index(0);
    const Reg table = context.load(view, whole);
    const Reg bits = table.is_float() ? as_bits(code, table) : table;
    const Reg found = look_up(code, bits.resize(32, false), along->resize(32)).resize(bits.bits());
    return Regs{found.convert(LLVMBitCast, table.element_type())};
  };
  return code.choose(may_be_shorter ? size <= entries : size.equals(entries), from_registers, from_memory)[0];
}

}  // namespace kw::cpu
