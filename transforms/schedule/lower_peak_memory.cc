// Orders independent ops so that large values die early. It tries the order of the text and an
// order by demand, each with every op that frees as much as it takes run as soon as it can be. The
// text's order stays unless one of them has a lower peak.
//
//   a = x @ u                   a = x @ u
//   b = x @ v                   s = sum(a)
//   s = sum(a)          =>      b = x @ v
//   t = sum(b)                  t = sum(b)

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <set>
#include <utility>
#include <vector>

#include "absl/algorithm/container.h"
#include "transforms/passes.h"
#include "transforms/schedule/graph.h"

namespace tdsl::transforms {
namespace {

int64_t PeakOf(const Graph& graph, const Order& order) {
  std::vector<size_t> uses(graph.buffers.size());
  int64_t live = 0;
  int64_t peak = 0;
  for (int id : order) {
    const Graph::Node& node = graph.nodes[id];
    for (int buffer : node.buffers) live += uses[buffer]++ == 0 ? graph.buffers[buffer].weight : 0;
    peak = std::max(peak, live + node.inside);
    for (int buffer : node.buffers) {
      const auto& [weight, users, outlives] = graph.buffers[buffer];
      if (uses[buffer] == users.size() && !outlives) live -= weight;
    }
  }
  return peak;
}

// Each op comes just before the first that waits for it. Of several, the one that needs most beyond
// its result goes first, while the others' results are not there yet.
Order ByDemand(const Graph& graph) {
  std::vector<int64_t> need(graph.size());
  std::vector<int64_t> spare(graph.size());
  std::vector<bool> is_awaited(graph.size());
  for (int id = 0; id < graph.size(); ++id) {
    int64_t result = 0;
    need[id] = graph.nodes[id].inside;
    for (int buffer : graph.nodes[id].buffers) {
      need[id] += graph.buffers[buffer].weight;
      if (graph.buffers[buffer].users.front() == id) result += graph.buffers[buffer].weight;
    }
    for (int earlier : graph.nodes[id].before) {
      need[id] = std::max(need[id], need[earlier]);
      is_awaited[earlier] = true;
    }
    spare[id] = need[id] - result;
  }

  Order order;
  std::vector<bool> is_open(graph.size());
  std::vector<std::pair<int, bool>> stack;  // An op, and whether all that it waits for is done.
  for (int id = graph.size() - 1; id >= 0; --id) {
    if (!is_awaited[id]) stack.emplace_back(id, false);
  }
  while (!stack.empty()) {
    const auto [id, is_ready] = stack.back();
    stack.pop_back();
    if (is_ready) order.push_back(id);
    if (is_open[id]) continue;
    is_open[id] = true;
    stack.emplace_back(id, true);
    std::vector<int> before = graph.nodes[id].before;
    std::ranges::sort(before, {}, [&](int earlier) { return std::pair(spare[earlier], -earlier); });
    for (int earlier : before) stack.emplace_back(earlier, false);
  }
  return order;
}

class EagerScheduler {
 public:
  explicit EagerScheduler(const Graph& graph)
      : graph_(graph),
        after_(graph.size()),
        waits_(graph.size()),
        is_done_(graph.size()),
        growth_(graph.size()),
        uses_(graph.buffers.size()) {
    for (int id = 0; id < graph.size(); ++id) {
      waits_[id] = graph.nodes[id].before.size();
      for (int earlier : graph.nodes[id].before) after_[earlier].push_back(id);
    }
    for (const auto& [weight, users, outlives] : graph.buffers) {
      if (users.size() > 1 || outlives) growth_[users.front()] += weight;
    }
  }

  Order Follow(const Order& plan) && {
    for (int id : plan) {
      if (!is_done_[id]) Run(id);
      while (!urgent_.empty()) Run(urgent_.extract(urgent_.begin()).value());
    }
    return std::move(order_);
  }

 private:
  void Consider(int id) {
    if (waits_[id] == 0 && !is_done_[id] && growth_[id] <= 0) urgent_.insert(id);
  }

  void Run(int id) {
    is_done_[id] = true;
    order_.push_back(id);
    for (int buffer : graph_.nodes[id].buffers) {
      const auto& [weight, users, outlives] = graph_.buffers[buffer];
      if (++uses_[buffer] + 1 != users.size() || outlives) continue;
      const int last = *absl::c_find_if(users, [&](int user) { return !is_done_[user]; });
      growth_[last] -= weight;
      Consider(last);
    }
    for (int later : after_[id]) {
      --waits_[later];
      Consider(later);
    }
  }

  const Graph& graph_;
  std::vector<std::vector<int>> after_;
  std::vector<size_t> waits_;
  std::vector<bool> is_done_;
  std::vector<int64_t> growth_;  // What each op would add to the live bytes if it ran now.
  std::vector<size_t> uses_;
  std::set<int> urgent_;
  Order order_;
};

Order BestOrder(const Graph& graph) {
  Order text(graph.size());
  std::iota(text.begin(), text.end(), 0);
  const Order demand = ByDemand(graph);
  const std::vector<Order> orders = {text, EagerScheduler(graph).Follow(text), demand,
                                     EagerScheduler(graph).Follow(demand)};
  return *std::ranges::min_element(orders, {},
                                   [&](const Order& order) { return PeakOf(graph, order); });
}

}  // namespace

void LowerPeakMemory(ir::Module& module) {
  for (ir::Function& function : module.functions) Reorder(function, BestOrder);
}

}  // namespace tdsl::transforms
