// Each thread takes a line at a time.

#include "drivers/suppression.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

#include "core/nest.h"
#include "core/pool.h"
#include "core/unaligned.h"

namespace transom {
namespace {

enum Operand { kCount, kIndices, kScores, kBoxes };

// A higher score ranks higher, and then a lower index. The zeros tie.
s64 rank_of(f32 score, Index index) {
  const s32 size = std::bit_cast<s32>(std::abs(score));
  return s64{score < 0 ? -size : size} << 32 | static_cast<u32>(~index);
}

}  // namespace

struct Suppression::Job {
  Array arrays[4];
  Nest lines;
  Index length, k;

  // Of the axis that follows the leading ones.
  Index stride(int operand, int axis = 0) const {
    return arrays[operand].strides[arrays[operand].rank + axis];
  }
};

class Suppression::Search {
 public:
  Search(const Suppression& kernel, const Job& job) : kernel_(kernel), job_(job) {}

  void run(Index line) {
    for (start_line(line); count_ < job_.k && !candidates_.empty();) {
      if (candidates_.size() % 64 == 0) checkpoint();
      visit_best();
    }
    finish_line();
  }

 private:
  // A heap costs less than a sort, since most searches end early.
  void start_line(Index line) {
    checkpoint();
    const Cursor cursor(job_.lines, line);
    for (int each = 0; each < 4; ++each) data_[each] = job_.arrays[each].data + cursor.offset(each);
    count_ = 0;
    kept_.clear();
    candidates_.clear();
    const Index stride = job_.stride(kScores), length = job_.length;
    for (Index at = 0;; ++at) {
      at = kernel_.loops_.first_above(data_[kScores], stride, at, length, kernel_.score_threshold_);
      if (at == length) break;
      if (candidates_.size() % 4096 == 4095) checkpoint();
      candidates_.push_back(rank_of(value_at<f32>(data_[kScores] + at * stride), at));
    }
    std::ranges::make_heap(candidates_);
  }

  void visit_best() {
    const s32 index = static_cast<s32>(~candidates_.front());
    std::ranges::pop_heap(candidates_);
    candidates_.pop_back();
    const BoxOf<f32> box = box_at(index);
    if (kernel_.loops_.is_suppressed(box, kept_.data(), std::ssize(kept_), kernel_.iou_threshold_))
      return;
    const Index lane = count_ % kBoxesPerGroup;
    BoxGroup& group = lane ? kept_.back() : kept_.emplace_back();
    group.left[lane] = box.left, group.top[lane] = box.top;
    group.right[lane] = box.right, group.bottom[lane] = box.bottom;
    group.area[lane] = box.area;
    report(count_++, index);
  }

  void finish_line() const {
    std::memcpy(data_[kCount], &count_, sizeof count_);
    for (Index place = count_; place < job_.k; ++place) report(place, -1);
  }

  BoxOf<f32> box_at(Index index) const {
    const auto corner = [&](int which) {
      return value_at<f32>(data_[kBoxes] + index * job_.stride(kBoxes) +
                           which * job_.stride(kBoxes, 1));
    };
    const f32 x1 = corner(0), y1 = corner(1), x2 = corner(2), y2 = corner(3);
    return {std::min(x1, x2), std::min(y1, y2), std::max(x1, x2), std::max(y1, y2),
            std::abs(x2 - x1) * std::abs(y2 - y1)};
  }

  void report(Index place, s32 index) const {
    std::memcpy(data_[kIndices] + place * job_.stride(kIndices), &index, sizeof index);
  }

  const Suppression& kernel_;
  const Job& job_;
  Byte* data_[4];
  s32 count_ = 0;
  std::vector<s64> candidates_;
  std::vector<BoxGroup> kept_;
};

Index Suppression::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 2 && outputs.size() == 2, "wrong operand count");
  Job job{{outputs[1], outputs[0], inputs[1], inputs[0]}, {}, 0, 0};
  auto& [count, indices, scores, boxes] = job.arrays;
  for (const Array& each : job.arrays) require(each.itemsize == 4, "an operand has the wrong type");
  require(indices.rank == count.rank + 1 && scores.rank >= 1 && boxes.rank >= 2,
          "an operand has the wrong rank");
  // From here on the arrays have only their leading axes.
  job.k = indices.shape[--indices.rank], job.length = scores.shape[--scores.rank], boxes.rank -= 2;
  require(boxes.shape[boxes.rank] == job.length && boxes.shape[boxes.rank + 1] == 4 &&
              job.length <= INT32_MAX,
          "an operand has the wrong shape");
  job.lines = broadcast(job.arrays, 4);

  constexpr Index kBytesPerBox = 64;
  const Index lines = job.lines.size();
  const Index windows = target_.windows(lines * (job.length + job.k) * kBytesPerBox, lines);
  return parallel_ranges(target_.threads, windows, lines, [&](Index begin, Index end) {
    Search search(*this, job);
    for (Index line = begin; line < end; ++line) search.run(line);
  });
}

}  // namespace transom
