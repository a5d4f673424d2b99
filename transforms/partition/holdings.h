#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "ir/builder.h"
#include "transforms/partition/transfer.h"

namespace tdsl::transforms {

// What devices hold of each value of a function on whole tensors, while the function that one
// device runs is being built. It fetches what they lack.
class Holdings {
 public:
  Holdings(const ir::Function& whole, ir::Builder& builder, const ir::Mesh& mesh);

  const ir::Function& whole() const { return whole_; }
  ir::Builder& builder() const { return builder_; }
  const ir::Mesh& mesh() const { return mesh_; }
  Transfers& transfers() { return transfers_; }
  const ir::Sharding& ShardingOf(ir::ValueId value) const { return *whole_[value].sharding; }
  ir::TensorType ShardTypeOf(ir::ValueId value) const;

  // What follows is built for `op`, or for a result of the function.
  void Serve(const ir::Op& op);
  void Serve(const ir::Port& port, ir::ValueId result);
  Subject SubjectFor(ir::ValueId value) const;

  // `shard` is what a device holds of `value` under its sharding.
  void Define(ir::ValueId value, ir::ValueId shard);
  bool IsPartial(ir::ValueId value) const { return states_[value].is_partial; }
  const Held& ShardOf(ir::ValueId value) const { return states_[value].copies[0]; }

  // A copy of `value` that covers `need`, and one that is exactly a shard.
  Held Fetch(ir::ValueId value, const Region& need);
  Held FetchShard(ir::ValueId value, const Split& axes);
  // Where `need` is about the device's own shard, only the rest of it: the shard is not copied.
  std::optional<Held> FetchHalo(ir::ValueId value, const Region& need);

  // The ops that `build` adds, as a region of the loop or branch `op`.
  ir::Block BuildRegion(const ir::Op& op, absl::FunctionRef<void()> build);

 private:
  struct State {
    const ir::Op* definition = nullptr;
    bool is_partial = false;
    std::vector<Held> copies;  // The first is its shard; the rest were fetched from that.
    std::vector<Held> halos;
  };

  void NameAfter(ir::ValueId value, ir::ValueId copy);
  void Complete(ir::ValueId value, const Region& need);

  const ir::Function& whole_;
  ir::Builder& builder_;
  const ir::Mesh& mesh_;
  Transfers transfers_;
  ir::ValueMap<State> states_;
  std::string user_;  // Who is asking for data, in the user's terms.
};

}  // namespace tdsl::transforms
