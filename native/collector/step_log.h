// Every step's duration and split, coarsened with age.
#pragma once

#include <array>

#include "basics.h"

namespace opscope {

// What a thread's time is charged to: 0 for nothing, an opscope_phase, or one of these.
enum Account : uint8_t { kInSection = OPSCOPE_NO_GRAD + 1, kInOp, kAccounts };
using Accounts = std::array<u64, kAccounts>;

struct StepEntry {
  static constexpr u64 kDistorted = 1, kEstimated = 2;  // flags

  u64 index, count, start, duration, shortest, longest;
  u64 recorded, recorded_duration, flags, resident, device_memory;
  Accounts accounts;
};

// Needs the recording's lock.
class StepLog {
 public:
  void add(const StepEntry& step);
  StepEntry collapse();  // empties the log, and returns the sum of what it held
  const std::vector<StepEntry>& entries() const { return entries_; }
  Table table() const;
  Table histogram() const;  // of undistorted steps after the first, within 0.4%

 private:
  void coarsen();

  std::vector<StepEntry> entries_;
  u64 group_ = 1;
  std::vector<u64> durations_;  // steps in each bucket
};

}  // namespace opscope
