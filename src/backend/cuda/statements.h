// A kernel's operations as one block, or one thread, runs them.
#pragma once

#include "backend/cuda/context.h"
#include "runtime/cuda/module.h"

namespace kw::cuda {

class Statements {
 public:
  Statements(Context& context, Module& module)
      : context_(context), out_(context.out), kernel_(context.kernel), module_(module) {}
  virtual ~Statements() = default;

 protected:
  /// Who runs the code at hand.
  struct Place {
    std::string task = "0";
    std::string exit{};  ///< The label that a thread leaves its own tasks by. Without one, the whole block returns.
    bool is_in_task = false;
    std::string pool_top{};        ///< The first free byte of the pool for local tensors.
    std::string before_failing{};  ///< Waits for copies, which must not outlast their block.
  };

  virtual void block(const ir::Block& block);

  void operation(const ir::Op& op);
  void parameters();
  void define(ir::Value scalar, const std::string& expression);
  /// Counts a parallel loop's tasks, and has `loop` write the loop around the body, which it is given.
  void tasks(const ir::Op& op,
             const std::function<void(const std::string& count, const std::string& task, const Source::Body&)>& loop);

  Context& context_;
  Source& out_;
  const ir::Kernel& kernel_;
  Module& module_;
  Place place_;

 private:
  /// A row-major tensor. Its count stops at the greatest int64.
  struct Dense {
    Expressions strides;
    std::string count;
  };

  size_t add_site(CheckSite site);
  void check(CheckSite site, const std::string& condition, const Expressions& values);
  void by_one_thread(const Source::Body& body);
  std::string name_i64(const std::string& expression);
  std::string tensor_name(int index) const;
  Dense dense(std::span<const ir::Value> sizes, DType dtype);
  void scalar_map(const ir::Op& op);
  void atomic(const ir::Op& op);
  void alloc(const ir::Op& op);
  void view(const ir::Op& op);
  void pick(const ir::Op& op);
  void print(const ir::Op& op);
  void hand_over(std::span<const ir::Value> from, const ir::Values& to);
  void declare_results(const ir::Op& op);
  void branch(const ir::Op& op);
  void loop(const ir::Op& op);
  void loop_with_copies_ahead(const ir::Op& op, const std::string& trip, const std::string& count,
                              const Source::Body& one_trip);
  /// Starts the copies of a later trip.
  void fetch_ahead(const ir::Op& loop, const std::string& trip);
  std::string trips(const ir::Op& op, size_t index);
  void define_index(const ir::Op& op, size_t index, const std::string& trip);

  ir::ValueMap<int> nested_bounds_;
};

}  // namespace kw::cuda
