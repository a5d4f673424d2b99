#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "backend/kernel/kernel.h"
#include "backend/kernel/plan.h"
#include "backend/kernel/scope.h"

namespace tdsl::backend {

// Writes the user's maths. A skeleton derives from it, and says how threads reach memory and each
// other.
class Writer {
 public:
  Writer(const Plan& plan, Scope& scope);
  virtual ~Writer() = default;

  // All but the kernel's name and the comment that says where it came from.
  Kernel Write();

 protected:
  // The reductions of one stage, and the stores along the reduced axes that can go with them.
  struct Pass {
    std::vector<const Plan::Store*> stores;
    std::vector<int> reductions;
  };

  // Sets the launch, the headers and a comment, and returns the statements that place the thread.
  virtual cuda::Block Start(Kernel& kernel) = 0;
  // Whether a thread holds several values of `index`.
  virtual bool IsVaried(const ir::Index& index) const = 0;
  // These three are for indices that are varied.
  virtual cuda::Expr LoadLanes(const Plan::Access& access) = 0;
  virtual cuda::Expr IndexLanes(const ir::Index& index, ir::DType dtype) = 0;
  virtual cuda::Expr StoreLanes(const Plan::Access& access, cuda::Expr value) = 0;
  // `index` in terms of the variables that are in scope.
  virtual ir::Index Here(const ir::Index& index) const = 0;
  // The condition under which a thread does a store, if not all do.
  virtual std::optional<cuda::Expr> StoreCondition(bool inner) = 0;
  virtual bool TotalHasLanes(int reduction) const = 0;
  virtual void WritePass(const Pass& pass) = 0;

  const Plan& plan() const { return plan_; }
  Scope& scope() const { return scope_; }
  void Add(cuda::Statement statement) { (loop_ ? *loop_ : body_).push_back(std::move(statement)); }

  // Between these, statements that vary along the reduced axes go to the body of a loop.
  void OpenLoop(const Pass& pass);
  cuda::Block CloseLoop() { return *std::exchange(loop_, std::nullopt); }

  void WriteStore(const Plan::Store& store);
  bool InputHasLanes(int reduction) const;
  cuda::Expr Input(int reduction);
  // Declares a tdsl::Running of `total_type` for the reduction.
  cuda::Expr DeclareRunning(int reduction, const std::string& total_type);
  void DeclareTotal(int reduction, cuda::Expr value);

 private:
  std::vector<int> CountUses(const Pass& pass) const;
  std::string TotalName(int reduction) const;
  // A value that is used twice gets a variable. So does an operand that the user named, that is
  // long, or that need not be computed in the loop.
  cuda::Expr Value(ir::NodeId id);
  cuda::Expr Operand(ir::NodeId id, bool of_inner = true);
  cuda::Expr Spell(const Plan::Step& step, bool has_lanes);
  cuda::Expr Declare(ir::NodeId id, cuda::Expr value);

  const Plan& plan_;
  Scope& scope_;
  cuda::Block body_;
  std::optional<cuda::Block> loop_;
  std::vector<bool> has_lanes_;     // For each step.
  std::vector<std::string> names_;  // A step keeps its name from loop to loop.
  std::vector<int> uses_;           // Of an inner step in a loop, within that loop.
  std::vector<bool> declared_;
  std::vector<std::string> totals_;  // For each reduction.
};

std::unique_ptr<Writer> RowWriter(const Plan& plan, Scope& scope);
// For a pointwise plan with two inner axes.
std::unique_ptr<Writer> TileWriter(const Plan& plan, Scope& scope);
// Also for other pointwise kernels, which are columns with no rows.
std::unique_ptr<Writer> ColumnWriter(const Plan& plan, Scope& scope);

}  // namespace tdsl::backend
