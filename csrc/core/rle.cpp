#include "core/rle.h"

#include <utility>

namespace detops {
namespace {

constexpr int kFirstCharacter = 48, kDigitBits = 5, kMore = 32, kSign = 16;
constexpr int kMaxDigits = 7;  // enough for any difference of two runs

// What the next run's number is relative to.
class RunHistory {
 public:
  int64_t base() const { return count_ > 2 ? last_but_one_ : 0; }
  int64_t count() const { return count_; }

  void add(int64_t run) {
    last_but_one_ = std::exchange(last_, run);
    ++count_;
  }

 private:
  int64_t last_ = 0, last_but_one_ = 0, count_ = 0;
};

class RunReader {
 public:
  RunReader(int32_t pixels, std::vector<int32_t>& boundaries)
      : pixels_(pixels), boundaries_(boundaries) {}

  int64_t base() const { return history_.base(); }

  // False if the run cannot be right.
  bool add(int64_t run) {
    if (run < 0 || run > pixels_ - end_) return false;
    history_.add(run);
    end_ += static_cast<int32_t>(run);
    if (end_ < pixels_) boundaries_.push_back(end_);
    return true;
  }

  std::string fault_of(int64_t run) const {
    const std::string name = "run " + std::to_string(history_.count());
    if (run < 0) return name + " has the negative length " + std::to_string(run);
    return "its runs add up to more than its " + std::to_string(pixels_) + " pixels, from " + name;
  }

  std::string finish() const {
    if (end_ == pixels_) return {};
    return "its runs add up to " + std::to_string(end_) + ", not to its " +
           std::to_string(pixels_) + " pixels";
  }

 private:
  int32_t pixels_, end_ = 0;
  std::vector<int32_t>& boundaries_;
  RunHistory history_;
};

}  // namespace

std::string rle_text(std::span<const int32_t> boundaries, int32_t pixels) {
  std::string text;
  text.reserve(boundaries.size() * 5 / 4 + 2 * kMaxDigits);
  RunHistory history;
  int32_t start = 0;
  const auto end_run = [&](int32_t end) {
    const int64_t run = end - std::exchange(start, end);
    for (int64_t rest = run - history.base(), more = true; more;) {
      const int digit = rest & (kMore - 1);
      rest >>= kDigitBits;
      more = rest != (digit & kSign ? -1 : 0);
      text += static_cast<char>(kFirstCharacter + digit + (more ? kMore : 0));
    }
    history.add(run);
  };
  for (size_t i = 0; i < boundaries.size() && boundaries[i] < pixels; ++i) {
    if (i + 1 < boundaries.size() && boundaries[i + 1] == boundaries[i]) {
      ++i;
    } else {
      end_run(boundaries[i]);
    }
  }
  end_run(pixels);
  return text;
}

std::string read_rle(std::string_view text, int32_t pixels, std::vector<int32_t>& boundaries) {
  RunReader reader(pixels, boundaries);
  int64_t number = 0;
  int digits = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const int byte = static_cast<unsigned char>(text[i]), code = byte - kFirstCharacter;
    if (code < 0 || code >= 2 * kMore) {
      return "its counts have the stray byte " + std::to_string(byte) + " at " + std::to_string(i);
    }
    if (digits == kMaxDigits) return "its counts have too long a number at " + std::to_string(i);
    number |= int64_t{code & (kMore - 1)} << kDigitBits * digits++;
    if (code & kMore) continue;
    if (code & kSign) number -= int64_t{1} << kDigitBits * digits;
    if (const int64_t run = number + reader.base(); !reader.add(run)) return reader.fault_of(run);
    number = digits = 0;
  }
  return digits > 0 ? "its counts end within a number" : reader.finish();
}

std::string read_rle(std::span<const int64_t> runs, int32_t pixels,
                     std::vector<int32_t>& boundaries) {
  RunReader reader(pixels, boundaries);
  for (const int64_t run : runs) {
    if (!reader.add(run)) return reader.fault_of(run);
  }
  return reader.finish();
}

}  // namespace detops
