#include "step_log.h"

#include <algorithm>

namespace opscope {
namespace {

constexpr size_t kFirstKept = 100, kLastKept = 400, kMostEntries = 1'500;

void absorb(StepEntry& into, const StepEntry& next) {
  into.count += next.count;
  into.duration += next.duration;
  into.shortest = std::min(into.shortest, next.shortest);
  into.longest = std::max(into.longest, next.longest);
  into.recorded += next.recorded;
  into.recorded_duration += next.recorded_duration;
  into.flags = (into.flags & next.flags) | ((into.flags | next.flags) & StepEntry::kEstimated);
  into.resident = next.resident;
  into.device_memory = next.device_memory;
  for (size_t account = 0; account < kAccounts; ++account)
    into.accounts[account] += next.accounts[account];
}

// A bucket holds the values that agree in their first eight bits.
size_t bucket_of(u64 value) {
  size_t dropped = size_t(56 - __builtin_clzll(value | 128));
  return dropped * 128 + (value >> dropped);
}

u64 middle_of(size_t bucket) {
  if (bucket < 256) return bucket;
  size_t dropped = bucket / 128 - 1;
  return (u64(bucket - dropped * 128) << dropped) + (u64(1) << (dropped - 1));
}

}  // namespace

void StepLog::add(const StepEntry& step) {
  if (step.index && !(step.flags & StepEntry::kDistorted)) {
    size_t bucket = bucket_of(step.duration / step.count);
    if (bucket >= durations_.size()) durations_.resize(bucket + 1);
    durations_[bucket] += step.count;
  }
  entries_.push_back(step);
  if (entries_.size() >= kMostEntries) coarsen();
}

void StepLog::coarsen() {
  for (;; group_ *= 2) {
    size_t kept = kFirstKept + 1, last = entries_.size() - kLastKept;
    for (size_t next = kept; next < entries_.size(); ++next) {
      if (next < last && entries_[kept - 1].count + entries_[next].count <= group_) {
        absorb(entries_[kept - 1], entries_[next]);
      } else {
        entries_[kept++] = entries_[next];
      }
    }
    entries_.resize(kept);
    if (kept <= kMostEntries * 5 / 6) return;
  }
}

StepEntry StepLog::collapse() {
  StepEntry sum{};
  for (const StepEntry& entry : entries_) absorb(sum, entry);
  *this = StepLog();
  return sum;
}

Table StepLog::table() const {
  Table table;
  for (const StepEntry& e : entries_) {
    table.insert(table.end(), {e.index, e.count, e.start, e.duration, e.shortest, e.longest,
                               e.recorded, e.recorded_duration, e.flags, e.resident,
                               e.device_memory});
    table.insert(table.end(), e.accounts.begin(), e.accounts.end());
  }
  return table;
}

Table StepLog::histogram() const {
  Table table;
  for (size_t bucket = 0; bucket < durations_.size(); ++bucket)
    if (durations_[bucket]) table.insert(table.end(), {middle_of(bucket), durations_[bucket]});
  return table;
}

}  // namespace opscope
