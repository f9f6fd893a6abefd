#include "frontend/ttir/importer.h"

#include <set>

#include "frontend/variables.h"
#include "ir/verify.h"
#include "kernwright/ttir.h"

namespace kw::ttir {
namespace {

Rules rules_from(std::initializer_list<void (*)(Rules&)> files) {
  Rules rules;
  for (const auto add : files) add(rules);
  return rules;
}

std::string_view advice_for(std::string_view operation) {
  if (operation == "tt.elementwise_inline_asm") return ", because it holds a GPU's assembly";
  if (operation == "tt.int_to_ptr" || operation == "tt.ptr_to_int")
    return ", because a pointer must stay within a tensor that is passed to the kernel";
  if (operation == "tt.make_tensor_ptr") return "; run Triton's pass rewrite_tensor_pointer first";
  if (operation.find("descriptor") != std::string_view::npos)
    return "; run Triton's pass rewrite_tensor_descriptor_to_pointer first";
  return "";
}

const Rule& rule_for(const Site& site) {
  static const Rules kOnLanes = rules_from({add_arithmetic, add_libdevice, add_branches});
  static const Rules kOthers = rules_from({add_loops, add_shapes, add_memory, add_products, add_reductions});
  if (const auto found = kOnLanes.find(site.op.name); found != kOnLanes.end()) return found->second;
  const auto found = kOthers.find(site.op.name);
  if (found == kOthers.end()) site.error("this operation cannot be imported{}", advice_for(site.op.name));
  if (site.importer.lanes) site.error("it cannot be imported inside a combiner or an elementwise function");
  return found->second;
}

void require_supported(const Site& site, const Ids& ids) {
  for (const int id : ids)
    if (const Type& type = site.importer.module.values[id].type; !type.unsupported.empty())
      site.error("the type `{}` cannot be imported", type.unsupported);
}

/// Whether a tile of the shape `held` can stand for a tensor of `shape`.
bool stands_for(const Shape& held, const Shape& shape) {
  return held.empty() ||
         std::ranges::equal(held, tile_shape(shape), [](int64_t a, int64_t b) { return a == 1 || a == b; });
}

const Operation& entry_of(const Module& module) {
  std::vector<const Operation*> found;
  for (const Operation& op : module.functions) {
    if (op.name != "tt.func" || op.regions.size() != 1 || op.find("sym_name") == nullptr)
      ir::fail_at({module.file, op.line}, "expected a tt.func with a name and a body, but found {}", op.name);
    if (const Attribute* visibility = op.find("sym_visibility"); visibility == nullptr || visibility->text == "public")
      found.push_back(&op);
  }
  if (found.size() != 1) fail("{}: there must be one public tt.func, but there are {}", module.file, found.size());
  return *found[0];
}

/// A name that the IR allows, and that none of ours can equal, since they have a dot.
std::string plain_name(std::string name) {
  std::ranges::replace_if(name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
  return name.empty() || std::isdigit(static_cast<unsigned char>(name[0])) != 0 ? "_" + name : name;
}

/// Triton prints a Python variable as %x or %x_12, and any other value as %12 or %arg12.
std::string_view authors_name(std::string_view printed) {
  const std::string_view stem = printed.substr(0, printed.find_last_not_of("0123456789") + 1);
  if (stem.empty() || stem == "arg" || stem.starts_with("cst")) return "";
  return stem != printed && stem.ends_with('_') ? stem.substr(0, stem.size() - 1) : printed;
}

Data declare_parameters(Site& site) {
  const Ids& ids = site.region(0)[0].arguments;
  require_supported(site, ids);
  Emitter& out = site.out;
  std::set<std::string> taken;
  Data data;
  for (const int id : ids) {
    const ValueInfo& info = site.importer.module.values[id];
    const std::string& variable = site.importer.module.origins[info.origin].variable;
    std::string name = plain_name(variable.empty() ? info.name : variable);
    while (!taken.insert(name).second) name += fmt::format("_{}", data.size());
    const DType dtype = info.type.dtype;
    if (!info.type.shape.empty()) site.error("the parameter `{}` is {}; pass a pointer", name, to_string(info.type));
    if (info.type.is_pointer) {
      const int tensor = out.tensor(name, dtype == boolean ? i8 : dtype, ir::Role::input, {out.size(name + ".size")});
      Datum& pointer = data.emplace_back(out.scalar(name + ".offset", i64));
      pointer.tensors = {tensor};
      pointer.which = out.number(i32, tensor);
    } else {
      data.emplace_back(out.scalar(name, is_float(dtype) ? compute_type(dtype) : i64));
    }
  }
  return data;
}

void import_kernel(Importer& importer, const Operation& entry) {
  Site site(importer, entry, nullptr);
  Emitter& out = importer.out;
  out.kernel().name = plain_name(site.attribute("sym_name").text);
  out.kernel().location = site.location;
  Data arguments = declare_parameters(site);
  ir::Op programs{.code = Opcode::parallel, .independent = true};
  for (const char* axis : {"grid.x", "grid.y", "grid.z"}) {
    const Value size = out.scalar(axis, i64), most = out.kernel().constant(INT32_MAX);
    // The passes learn from this that a program's id is the same as an int32.
    importer.grid.push_back(out.clamp(size, most));
    out.check(out.apply(Opcode::eq, {size, importer.grid.back()}),
              fmt::format("{} is {{}}, but must be from 0 to {}", axis, INT32_MAX), {size});
    programs.operands.insert(programs.operands.begin(),
                             {out.kernel().constant(0), importer.grid.back(), out.kernel().constant(1)});
  }
  const Values indices = out.open(std::move(programs));
  importer.program_ids.assign(indices.rbegin(), indices.rend());
  for (size_t i = 0; i < arguments.size(); ++i)
    if (const DType dtype = importer.module.values[site.region(0)[0].arguments[i]].type.dtype;
        !arguments[i].is_pointer())
      arguments[i] = out.wrap(arguments[i].value, dtype);
  if (!importer.run(site, site.region(0), arguments).empty()) site.error("a kernel must return nothing");
  out.close();
  site.check_all_read();
}

}  // namespace

Importer::Importer(const Module& module, Emitter& out) : module(module), out(out), data_(module.values.size()) {
  for (const Operation& op : module.functions)
    if (const std::string& name = op.find("sym_name")->text; !functions_.emplace(name, &op).second)
      ir::fail_at({module.file, op.line}, "@{} is defined twice", name);
}

const Operation* Importer::function(const std::string& name) const {
  const auto found = functions_.find(name);
  return found == functions_.end() ? nullptr : found->second;
}

Values Importer::note(const Construct& construct) {
  // Folding may have given a value that means something else too.
  for (const Value result : construct.results)
    if (out.kernel().is_tile(result) && std::ranges::count(construct.operands, result) == 0)
      constructs.emplace(result, construct);
  return construct.results;
}

void Importer::bind(const Site& site, const Ids& ids, Data data) {
  if (data.size() != ids.size()) site.error("it gives {} values where {} are expected", data.size(), ids.size());
  require_supported(site, ids);
  for (size_t i = 0; i < ids.size(); ++i) {
    const Type& type = module.values[ids[i]].type;
    const ir::Type& held = out.kernel().type(data[i].value);
    const bool fits = data[i].is_pointer() == type.is_pointer && (type.is_pointer || held.dtype == type.dtype) &&
                      (lanes ? type.shape.empty() && !type.is_pointer : stands_for(held.shape, type.shape));
    if (!fits || (data[i].type != nullptr && *data[i].type != type))
      site.error(
          "it gives {} where {} is expected",
          to_string(data[i].type != nullptr ? *data[i].type : Type{held.dtype, data[i].is_pointer(), held.shape}),
          to_string(type));
    data[i].type = &type;
    frontend::give_label(out.kernel()[data[i].value], authors_name(module.values[ids[i]].name));
    data_[ids[i]] = std::move(data[i]);
  }
}

void Importer::run_until_terminator(const Site& outer, const Block& block, const Data& arguments) {
  if (block.operations.empty()) outer.error("a block is empty, or its label is never defined");
  bind(outer, block.arguments, arguments);
  operations_ += block.operations.size() + arguments.size();
  if (operations_ > kMaxOperations || out.kernel().values.size() > ir::kMaxValues)
    outer.error("once calls are inlined, there are more than {} operations or {} values", kMaxOperations,
                ir::kMaxValues);
  for (const Operation& op : std::span(block.operations).first(block.operations.size() - 1)) {
    Site site(*this, op, &outer);
    const Rule& rule = rule_for(site);
    require_supported(site, op.results);
    if (!op.successors.empty()) site.error("it cannot have successors");
    bind(site, op.results, rule(site));
    site.check_all_read();
  }
}

Kernel import_module(std::string_view text, std::string_view file, Constructs& constructs) {
  const Module module = parse(text, file);
  const Operation& entry = entry_of(module);
  ir::Kernel kernel;
  Emitter out(kernel, kernel.body.ops, {});
  Importer importer(module, out);
  import_kernel(importer, entry);
  ir::verify(kernel);
  constructs.merge(importer.constructs);
  return KernelAccess::wrap(std::move(kernel));
}

}  // namespace kw::ttir

kw::Kernel kw::import_ttir(std::string_view text, std::string_view file) {
  ttir::Constructs unused;
  return ttir::import_module(text, file, unused);
}
