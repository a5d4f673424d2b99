#include "ir/index.h"

#include <algorithm>
#include <array>
#include <functional>
#include <random>

#include "gtest/gtest.h"
#include "ir/box.h"

namespace tdsl::ir {
namespace {

constexpr std::array<int64_t, 3> kBounds = {6, 4, 9};
using Point = std::array<int64_t, 3>;

Index Axis(int id) { return Index::Axis(id, kBounds[id]); }

void ForEachPoint(const std::function<void(const Point&)>& visit) {
  for (int64_t n = 0; n < kBounds[0] * kBounds[1] * kBounds[2]; ++n) {
    visit({n % kBounds[0], n / kBounds[0] % kBounds[1], n / kBounds[0] / kBounds[1]});
  }
}

// An expression, simplified and as it was written.
struct Sample {
  Index index;
  std::function<int64_t(const Point&)> value;
};

Sample RandomSample(std::mt19937& random, int depth) {
  const auto pick = [&](int count) { return static_cast<int>(random() % count); };
  if (depth == 0) {
    const int id = pick(3);
    return {Axis(id), [=](const Point& at) { return at[id]; }};
  }
  const Sample a = RandomSample(random, depth - 1);
  const Sample b = RandomSample(random, pick(depth));
  const int64_t c = pick(17) - 8;
  const int64_t d = std::array{2, 3, 4, 6, 8, 12}[pick(6)];
  const auto modulo = [=](const Point& at) { return (a.value(at) % d + d) % d; };
  switch (pick(7)) {
    case 0:
      return {a.index * c + b.index,
              [=](const Point& at) { return a.value(at) * c + b.value(at); }};
    case 1:
      return {a.index * d + b.index + c,
              [=](const Point& at) { return a.value(at) * d + b.value(at) + c; }};
    case 2:
      return {FloorDiv(a.index, d),
              [=](const Point& at) { return (a.value(at) - modulo(at)) / d; }};
    case 3:
      return {Mod(a.index, d), modulo};
    case 4:
      return {Min(a.index, b.index),
              [=](const Point& at) { return std::min(a.value(at), b.value(at)); }};
    case 5:
      return {Max(a.index, c), [=](const Point& at) { return std::max(a.value(at), c); }};
    default:
      return {a.index * b.index, [=](const Point& at) { return a.value(at) * b.value(at); }};
  }
}

TEST(IndexTest, SimplifiedFormsKeepTheirValuesRangesAndDivisors) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 3000; ++trial) {
    const Sample sample = RandomSample(random, 1 + trial % 4);
    const Range range = sample.index.range();
    const int64_t divisor = sample.index.KnownDivisor();
    ForEachPoint([&](const Point& at) {
      const int64_t value = sample.value(at);
      ASSERT_EQ(sample.index.Evaluate({}, at), value) << trial;
      ASSERT_TRUE(range.low <= value && value <= range.high) << trial;
      ASSERT_EQ(divisor == 0 ? value : value % divisor, 0) << trial;
    });
  }
}

TEST(IndexTest, UsesRangesToDropDivisions) {
  const Index flat = Axis(0) * 4 + Axis(1);
  EXPECT_EQ(FloorDiv(flat, 4), Axis(0));
  EXPECT_EQ(Mod(flat, 4), Axis(1));
  EXPECT_EQ(FloorDiv(flat, 8), FloorDiv(Axis(0), 2));
  EXPECT_EQ(FloorDiv(flat, 24), 0);
  EXPECT_EQ(Min(flat, 23), flat);
}

TEST(IndexTest, JoinsTheDigitsOfAReshape) {
  const Index x = Index::Axis(0, 1000);
  EXPECT_EQ(FloorDiv(x, 20) * 20 + Mod(FloorDiv(x, 4), 5) * 4 + Mod(x, 4), x);
  EXPECT_EQ(Mod(FloorDiv(x, 4), 5) * 12 + Mod(x, 4) * 3, Mod(x, 20) * 3);
}

TEST(IndexTest, SaturatesInsteadOfWrapping) {
  constexpr int64_t kLarge = int64_t{1} << 40;
  EXPECT_GT((Axis(0) * kLarge * kLarge).bound(), kLarge);
  EXPECT_LT((Axis(0) * kLarge * -kLarge).range().low, -kLarge);
}

TEST(IndexTest, FindsStridesThatDependOnTheDevice) {
  const Index extent = Shard(7, {0}, Mesh{{{"d", 2}}}).count;
  const Index address = (Axis(0) * extent + Axis(1)) * 9 + Mod(Axis(2), 2);
  EXPECT_EQ(StrideAlong(address, 0), extent * 9);
  EXPECT_EQ(StrideAlong(address, 1), Index(9));
  EXPECT_EQ(StrideAlong(address, 2), std::nullopt);
}

TEST(BoxTest, ShardsMayBeUnevenOrEmpty) {
  const Mesh mesh{{{"a", 2}, {"b", 2}}};
  const Interval shard = Shard(5, {1, 0}, mesh);
  std::vector<std::pair<int64_t, int64_t>> found;
  mesh.ForEachDevice([&](const Device& device) {
    found.emplace_back(shard.begin.Evaluate(device), shard.count.Evaluate(device));
  });
  EXPECT_EQ(found, (decltype(found){{0, 2}, {4, 1}, {2, 2}, {6, 0}}));
}

TEST(BoxTest, SplitsNestOnlyIfTheirShardsDo) {
  const Mesh mesh{{{"a", 2}, {"b", 2}}};
  EXPECT_TRUE(Covers(Shard(7, {0}, mesh), Shard(7, {0, 1}, mesh)));
  EXPECT_FALSE(Covers(Shard(6, {0}, mesh), Shard(6, {0, 1}, mesh)));
}

TEST(BoxTest, ReachHoldsEveryValueWithinTheTensor) {
  const Mesh mesh{{{"d", 4}}};
  const Box points = {Shard(kBounds[0], {0}, mesh), {0, kBounds[1]}, {0, kBounds[2]}};
  std::mt19937 random(2);  // NOLINT(bugprone-random-generator-seed)
  for (int trial = 0; trial < 1000; ++trial) {
    Index index = RandomSample(random, 1 + trial % 3).index;
    index = index - index.range().low;
    const int64_t size = index.bound() + 1;
    const Interval reach = Reach(index, points, size);
    ForEachPoint([&](const Point& at) {
      const Device device = {at[0] / 2};
      const int64_t begin = reach.begin.Evaluate(device);
      const int64_t last = reach.last().Evaluate(device);
      const int64_t value = index.Evaluate(device, at);
      ASSERT_TRUE(0 <= begin && begin <= value && value <= last && last < size) << trial;
      ASSERT_EQ((value - begin) % reach.step, 0) << trial;
    });
    if (index.UsesAxis(0)) {
      EXPECT_EQ(reach.count.Evaluate(Device{3}), 0) << trial;
    }
  }
}

}  // namespace
}  // namespace tdsl::ir
