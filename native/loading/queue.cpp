#include "loading/queue.hpp"

#include <sys/resource.h>
#include <utility>

#include "loading/worker.hpp"

namespace tonearm {
namespace {

constexpr size_t few_files = 64;
constexpr int batches_until_warm = 8;
// Python takes several times as long over a batch when it has just been woken, with cold caches.
// So a taker that must wait for one of many small batches waits a moment for several.
constexpr size_t many_batches = 8;
constexpr std::chrono::milliseconds gathering_time{3};

long blocks_read() {
  rusage usage{};
  ::getrusage(RUSAGE_SELF, &usage);
  return usage.ru_inblock;
}

// Long enough to make the lock's cost vanish, and short enough for threads to finish together.
size_t run_length(const Table &table, size_t slots, size_t threads) {
  constexpr uint64_t run_bytes = 64 << 10;
  const uint64_t record_bytes = table.bytes() / std::max<int64_t>(table.size(), 1) + 1;
  return std::clamp<size_t>(std::min<size_t>(run_bytes / record_bytes, slots / threads), 1, 32);
}

bool is_read_from_file(const Slot &slot, const Job &job) {
  return !slot.frames && !(job.cache && job.cache->find(slot.record));
}

} // namespace

Queue::Queue(const Job &job, int threads, std::shared_ptr<ResidentRecords> resident)
    : job_(job), threads_(std::max(threads, 1)), files_(job.table), resident_(std::move(resident)) {
  shared_->blocks_read = blocks_read();
}

Queue::~Queue() {
  // A fork copies the locks but not the threads that hold or await them: destroying those hangs.
  if (::getpid() != process_)
    (void)shared_.release();
}

void Queue::submit(std::shared_ptr<Batch> batch) {
  const size_t length = run_length(job_.table, batch->slots.size(), threads_);
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->tickets.push_back({std::move(batch), length, job_.pad_multiple ? 2u : 1u});
  }
  shared_->has_work.notify_all();
}

std::shared_ptr<Batch> Queue::take(std::chrono::milliseconds patience) {
  std::unique_lock lock(shared_->mutex);
  auto &tickets = shared_->tickets;
  const auto wait_for = [&](const Ticket &ticket, std::chrono::milliseconds longest) {
    shared_->awaited = &ticket;
    shared_->has_finished.wait_for(lock, longest, [&] { return ticket.is_finished() || closed_; });
    shared_->awaited = nullptr;
  };
  if (tickets.size() >= many_batches && !tickets[0].is_finished())
    wait_for(tickets[tickets.size() / 2], gathering_time);
  if (!tickets.empty())
    wait_for(tickets[0], patience);
  return pop_finished();
}

std::shared_ptr<Batch> Queue::take_finished() {
  const std::lock_guard lock(shared_->mutex);
  return pop_finished();
}

std::shared_ptr<Batch> Queue::pop_finished() {
  auto &tickets = shared_->tickets;
  if (tickets.empty() || !tickets[0].is_finished())
    return nullptr;
  auto batch = std::move(tickets[0].batch);
  tickets.pop_front();
  shared_->first_open -= shared_->first_open > 0;
  return batch;
}

Queue::Ticket *Queue::open_ticket() {
  auto &tickets = shared_->tickets;
  size_t &first = shared_->first_open;
  while (first < tickets.size() && tickets[first].claimed == tickets[first].size())
    ++first;
  for (size_t i = first; i < tickets.size(); ++i)
    if (tickets[i].claimed < tickets[i].claimable())
      return &tickets[i];
  return nullptr;
}

// Advice costs a call for each record, so it is given only while reads are reaching the disk.
std::vector<int64_t> Queue::records_to_advise() {
  std::vector<int64_t> records;
  if (const long blocks = blocks_read(); std::exchange(shared_->blocks_read, blocks) != blocks)
    shared_->cold_batches = batches_until_warm;
  if (shared_->cold_batches == 0)
    return records;
  --shared_->cold_batches;
  const auto add = [&](const Batch &batch) {
    for (const Slot &slot : batch.slots)
      if (slot.record >= 0 && is_read_from_file(slot, job_))
        records.push_back(slot.record);
  };
  for (Ticket &ticket : shared_->tickets) {
    if (std::exchange(ticket.advised, true))
      continue;
    if (ticket.batch->pieces.empty())
      add(*ticket.batch);
    for (const auto &pieces : ticket.batch->pieces)
      add(*pieces);
  }
  return records;
}

void Queue::work(PythonCallbacks &callbacks, const SampleCallback &apply_to_sample) {
  // Threads that share a descriptor contend for its reference count on every read.
  std::optional<OpenFiles> own_files;
  if (job_.table.shard_count() * threads_ <= few_files)
    own_files.emplace(job_.table);
  Worker worker(job_, own_files ? &*own_files : &files_, callbacks, apply_to_sample);
  RecordReader &reader = worker.reader();
  if (resident_)
    reader.use(*resident_);
  std::vector<int64_t> to_read;
  std::unique_lock lock(shared_->mutex);
  while (!closed_) {
    // A deque's elements stay where they are, and this one stays until its run is counted.
    Ticket *ticket = open_ticket();
    if (!ticket) {
      shared_->has_work.wait(lock);
      continue;
    }
    const size_t begin = ticket->claimed;
    const size_t end = ticket->claimed = std::min(begin + ticket->run_length, ticket->claimable());
    const size_t slots = ticket->slots();
    const std::vector<int64_t> coming = begin == 0 ? records_to_advise() : std::vector<int64_t>();
    lock.unlock();
    for (const int64_t record : coming)
      worker.will_need(record);
    to_read.clear();
    for (size_t slot = begin; slot < std::min(end, slots); ++slot)
      if (is_read_from_file(ticket->batch->slots[slot], job_))
        to_read.push_back(ticket->batch->slots[slot].record);
    reader.expect(to_read);
    for (size_t slot = begin; slot < end; ++slot) {
      if (closed_)
        return;
      if (slot < slots)
        worker.fill(*ticket->batch, slot);
      else
        worker.collate(*ticket->batch, slot - slots);
    }
    lock.lock();
    ticket->finished += end - begin;
    if (ticket == shared_->awaited && ticket->is_finished()) {
      lock.unlock();
      shared_->has_finished.notify_one();
      lock.lock();
    } else if (ticket->finished == slots && ticket->passes > 1) {
      shared_->has_work.notify_all();
    }
  }
}

void Queue::close() {
  if (::getpid() != process_)
    return;
  {
    const std::lock_guard lock(shared_->mutex);
    closed_ = true;
  }
  shared_->has_finished.notify_all();
  shared_->has_work.notify_all();
}

} // namespace tonearm
