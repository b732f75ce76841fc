// Hands runs of records to threads, and finished batches back in the order they were submitted.
// The threads are Python's, but they stay in work(), without the GIL, until the queue closes.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <unistd.h>

#include "loading/batch.hpp"
#include "records/resident.hpp"

namespace tonearm {

class Queue {
public:
  Queue(const Job &job, int threads, std::shared_ptr<ResidentRecords> resident = nullptr);
  ~Queue();

  const Job &job() const { return job_; }
  void submit(std::shared_ptr<Batch> batch);
  // The oldest batch, or null if it is not finished in time or before the queue closes.
  std::shared_ptr<Batch> take(std::chrono::milliseconds patience);
  // The same, with no wait.
  std::shared_ptr<Batch> take_finished();
  void work(PythonCallbacks &callbacks, const SampleCallback &apply_to_sample);
  // Each thread leaves work() after the record that it is on.
  void close();

private:
  struct Ticket {
    std::shared_ptr<Batch> batch;
    // A padded batch takes two passes over its slots: one to fill them, and one to collate them.
    size_t run_length, passes, claimed = 0, finished = 0;
    bool advised = false;

    size_t slots() const { return batch->slots.size(); }
    size_t size() const { return slots() * passes; }
    bool is_finished() const { return finished == size(); }
    // The end of the pass that is under way.
    size_t claimable() const { return finished < slots() ? slots() : size(); }
  };
  struct Shared {
    std::mutex mutex;
    std::condition_variable has_work, has_finished;
    std::deque<Ticket> tickets;
    // The tickets before this one have no records left to claim.
    size_t first_open = 0;
    // The one whose end would wake the taker.
    const Ticket *awaited = nullptr;
    long blocks_read = 0;
    int cold_batches = 0;
  };

  std::shared_ptr<Batch> pop_finished();
  Ticket *open_ticket();
  std::vector<int64_t> records_to_advise();

  const Job &job_;
  const size_t threads_;
  const pid_t process_ = ::getpid();
  OpenFiles files_;
  const std::shared_ptr<ResidentRecords> resident_;
  std::atomic<bool> closed_{false};
  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>();
};

} // namespace tonearm
