#include "runtime/host/matmul.h"

#include <cuda_bf16.h>

#include <numeric>

#include "test/runtime/host/ranks_fixture.h"

namespace tdsl {
namespace {

using testing::ElementsAre;

TEST(Matmul, TakesEveryLayoutAtAnyAlignment) {
  constexpr int kBatch = 2, kM = 3, kN = 5, kK = 4;
  Ranks ranks({.start_blas = StartBlas});
  std::vector<float> numbers(64);
  std::iota(numbers.begin(), numbers.end(), -20.0f);
  const float* data = Upload(numbers);
  for (int layouts = 0; layouts < 8; ++layouts) {
    const auto stack = [&](int which, const float* start, int rows, int columns, int stride) {
      return layouts >> which & 1 ? RowMajor(start, columns, stride)
                                  : ColumnMajor(start, rows, stride);
    };
    const auto offset = [](const Matrices& m, int batch, int row, int column) {
      return batch * m.batch_stride +
             (m.row_major ? row * m.leading + column : column * m.leading + row);
    };
    auto* out = Allocate<float>(size_t{kBatch} * kM * kN);
    const Matrices a = stack(0, data + 1, kM, kK, kM * kK);
    const Matrices b = stack(1, data + 30, kK, kN, 0);
    const Matrices c = stack(2, out, kM, kN, kM * kN);
    ASSERT_THAT(Issue(ranks[0], [&](Call& call) { Matmul(call, {kBatch, kM, kN, kK}, a, b, c); }),
                IsOk());

    std::vector<float> expected(size_t{kBatch} * kM * kN);
    for (int i = 0; i < kBatch * kM * kN * kK; ++i) {
      const int k = i % kK, n = i / kK % kN, m = i / (kK * kN) % kM, batch = i / (kK * kN * kM);
      expected[offset(c, batch, m, n)] +=
          numbers[1 + offset(a, batch, m, k)] * numbers[30 + offset(b, batch, k, n)];
    }
    EXPECT_EQ(Download(out, expected.size()), expected) << "layouts " << layouts;
  }
}

template <typename In, typename Out>
Out Product(Context& context, In x, In y, bool allow_tf32 = false) {
  Out* out = Allocate<Out>(1);
  const Matrices a = RowMajor(Upload(std::vector{x}), 1);
  const Matrices b = RowMajor(Upload(std::vector{y}), 1);
  const MatmulShape shape = {.m = 1, .n = 1, .k = 1, .allow_tf32 = allow_tf32};
  EXPECT_THAT(Issue(context, [&](Call& call) { Matmul(call, shape, a, b, RowMajor(out, 1)); }),
              IsOk());
  return Download(out, 1)[0];
}

TEST(Matmul, KeepsThePrecisionOfItsTypesUnlessTf32IsAllowed) {
  Ranks ranks({.start_blas = StartBlas});
  EXPECT_EQ((Product<float, float>(ranks[0], 1 + 0x1p-20f, 1)), 1 + 0x1p-20f);
  EXPECT_EQ((Product<float, float>(ranks[0], 1 + 0x1p-20f, 1, /*allow_tf32=*/true)), 1);
  EXPECT_EQ((Product<double, double>(ranks[0], 1 + 0x1p-50, 2)), 2 + 0x1p-49);
  EXPECT_EQ((Product<__nv_bfloat16, float>(ranks[0], 255.0f, 255.0f)), 65025);
}

TEST(Matmul, SkipsAnEmptyResultAndZeroesAnEmptySum) {
  Ranks ranks({.start_blas = StartBlas});
  float* out = Upload(std::vector<float>{7, 7, 7});
  const Matrices nothing = RowMajor<float>(nullptr, 0);
  EXPECT_THAT(Issue(ranks[0],
                    [&](Call& call) {
                      Matmul(call, {.m = 0, .n = 2, .k = 4}, nothing, nothing, nothing);
                      Matmul(call, {.m = 1, .n = 2, .k = 0}, nothing, nothing, RowMajor(out, 2));
                    }),
              IsOk());
  EXPECT_THAT(Download(out, 3), ElementsAre(0, 0, 7));
  EXPECT_EQ(emulator::ReadCounters(0).launches, 1);
}

}  // namespace
}  // namespace tdsl
