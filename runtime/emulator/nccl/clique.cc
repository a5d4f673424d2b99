#include "runtime/emulator/nccl/clique.h"

#include <algorithm>
#include <cstring>

namespace tdsl::emulator {
namespace {

void CheckBuffer(Machine& machine, int device, const Operation& operation, const char* verb,
                 Range buffer) {
  const DeviceMemory& memory = machine.devices[device].memory;
  if (buffer.size == 0 || memory.Use(buffer) != nullptr) return;
  machine.Stop(device, {cudaErrorIllegalAddress,
                        Text(operation.Describe(), " ", verb, " ", memory.DescribeStray(buffer))});
}

}  // namespace

std::vector<Operation> Clique::TakeMatching(Machine& machine, const std::vector<Queue*>& queues) {
  if (std::ranges::any_of(queues, &Queue::empty)) return {};
  std::vector<Operation> operations;
  for (Queue* queue : queues) {
    const auto& [operation, stream] = queue->front();
    operations.push_back(operation);
    const Operation& reference = operations.front();
    if (!operation.Matches(reference)) {
      machine.Stop(stream->device,
                   {cudaErrorLaunchFailure,
                    Text("mismatched calls: rank ", reference.rank, " calls ", reference.Describe(),
                         " but rank ", operation.rank, " calls ", operation.Describe())});
    }
    CheckBuffer(machine, stream->device, operation, "reads", operation.Source());
    CheckBuffer(machine, stream->device, operation, "writes", operation.Destination());
    --stream->holds;
    queue->pop_front();
  }
  if (machine.error) operations.clear();
  return operations;
}

void Clique::Arrive(Machine& machine, Stream& stream, const Operation& operation) {
  ++stream.holds;
  const Waiting waiting{operation, stream.shared_from_this()};
  if (operation.is_collective()) {
    collectives_[operation.rank].push_back(waiting);
    std::vector<Queue*> queues;
    queues.reserve(collectives_.size());
    for (Queue& queue : collectives_) queues.push_back(&queue);
    if (const auto calls = TakeMatching(machine, queues); !calls.empty()) RunCollective(calls);
    return;
  }
  const bool sends = operation.kind == Operation::Kind::kSend;
  Channel& channel = sends ? channels_[{operation.rank, operation.peer}]
                           : channels_[{operation.peer, operation.rank}];
  (sends ? channel.sends : channel.receives).push_back(waiting);
  const auto ends = TakeMatching(machine, {&channel.sends, &channel.receives});
  if (!ends.empty() && operation.count != 0) {
    std::memcpy(ends[1].recv, ends[0].send, ends[0].Source().size);
  }
}

void Clique::Withdraw(int rank) {
  const auto drop = [](Queue& queue) {
    for (const Waiting& waiting : queue) --waiting.stream->holds;
    queue.clear();
  };
  drop(collectives_[rank]);
  for (auto& [ends, channel] : channels_) {
    if (ends.first == rank) drop(channel.sends);
    if (ends.second == rank) drop(channel.receives);
  }
}

}  // namespace tdsl::emulator
