#pragma once

#include <deque>
#include <map>
#include <memory>
#include <utility>
#include <vector>

#include "runtime/emulator/machine/machine.h"
#include "runtime/emulator/nccl/operation.h"

namespace tdsl::emulator {

// What the ranks of one communicator share: the calls that their streams have reached.
class Clique {
 public:
  explicit Clique(int size) : collectives_(size) {}

  int size() const { return static_cast<int>(collectives_.size()); }

  // Holds `stream` until the other ranks have arrived too, and the data has moved. Nothing is
  // buffered, so a send waits for its receive.
  void Arrive(Machine& machine, Stream& stream, const Operation& operation);

  // Drops the calls of `rank` that still wait.
  void Withdraw(int rank);

 private:
  struct Waiting {
    Operation operation;
    std::shared_ptr<Stream> stream;
  };
  using Queue = std::deque<Waiting>;

  struct Channel {
    Queue sends;
    Queue receives;
  };

  // Ends the first call of each queue and returns them, or nothing if they cannot run together.
  static std::vector<Operation> TakeMatching(Machine& machine, const std::vector<Queue*>& queues);

  // By rank.
  std::vector<Queue> collectives_;
  // By sender and receiver.
  std::map<std::pair<int, int>, Channel> channels_;
};

}  // namespace tdsl::emulator
