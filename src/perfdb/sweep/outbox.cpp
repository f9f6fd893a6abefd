#include "perfdb/sweep/outbox.h"

#include <chrono>
#include <thread>

#include "perfdb/rows/meaning.h"

namespace kw::perfdb {

void Outbox::note_skipped_before(const std::string& kernel, const Row& row) {
  skipped_before_[{kernel, identity_of(kernel, row)}] = row;
}

void Outbox::try_to_store() {
  constexpr int kPatienceMs = 100, kMsBetweenTries = 2000;
  if (since_refusal_ && since_refusal_->milliseconds() < kMsBetweenTries) return;
  since_refusal_ = store_within(kPatienceMs) ? std::nullopt : std::optional(Stopwatch());
}

void Outbox::store(const std::function<void()>& say_waiting) {
  constexpr int kPatienceMs = 1000;
  if (store_within(kPatienceMs)) return;
  say_waiting();
  // In turns, since a writer that waits keeps new readers out.
  while (!store_within(kPatienceMs)) std::this_thread::sleep_for(std::chrono::milliseconds(kPatienceMs / 4));
}

bool Outbox::store_within(int milliseconds) {
  store_.set_patience(milliseconds);
  try {
    Change change(store_);
    for (const auto& [name, contents] : files_) change.attach(dataset_, name, contents);
    for (const auto& [kernel, row] : rows_) {
      if (!skipped_before_.empty())
        if (const auto earlier = skipped_before_.find({kernel, identity_of(kernel, row)});
            earlier != skipped_before_.end())
          change.remove(dataset_, kernel, earlier->second);
      change.add(dataset_, kernel, row, "");
    }
    change.commit();
  } catch (const DatabaseBusy&) {
    return false;
  }
  files_.clear();
  rows_.clear();
  return true;
}

}  // namespace kw::perfdb
