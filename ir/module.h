#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "ir/location.h"
#include "ir/mesh.h"
#include "ir/op.h"
#include "ir/type.h"

namespace tdsl::ir {

struct Value {
  TensorType type;
  std::string name;                  // The user's name for it, if any. Not unique.
  std::optional<Sharding> sharding;  // Set by propagation, and dropped by partitioning.
};

// An argument or result of an entry point as its caller sees it: the whole tensor, at every stage.
struct Port {
  std::string name;
  TensorType type;
  Sharding sharding;
};

struct Function {
  std::string name;  // Unique in the module. Instances of a generic function are "f", "f.1"...
  Location location;
  bool exported = false;
  std::vector<Port> inputs;  // An entry point has a port for each parameter and result.
  std::vector<Port> outputs;

  std::vector<Value> values;  // Passes leave behind entries that no op defines any more.
  std::vector<ValueId> parameters;
  Block body;

  const Value& operator[](ValueId id) const { return values[static_cast<int>(id)]; }
  Value& operator[](ValueId id) { return values[static_cast<int>(id)]; }
  const TensorType& type(ValueId id) const { return (*this)[id].type; }

  // Invalidates references to other values.
  ValueId AddValue(Value value) {
    values.push_back(std::move(value));
    return static_cast<ValueId>(values.size() - 1);
  }
};

struct Module {
  Mesh mesh;
  // Before partitioning a value is a whole tensor; after it, what one device holds.
  bool partitioned = false;
  std::vector<Function> functions;  // Callees come before their callers.
};

// Something for each value of a function.
template <typename T>
class ValueMap {
 public:
  explicit ValueMap(const Function& function, const T& initial = T())
      : items_(function.values.size(), initial) {}
  const T& operator[](ValueId id) const { return items_[static_cast<int>(id)]; }
  T& operator[](ValueId id) { return items_[static_cast<int>(id)]; }

 private:
  std::vector<T> items_;
};

}  // namespace tdsl::ir
