#include "kernwright/plan.h"

#include "support/fail.h"
#include "tiling/job.h"

namespace kw {

Plan::Plan(std::shared_ptr<const plan::Job> job, plan::Record record)
    : job_(std::move(job)), record_(std::make_shared<plan::Record>(std::move(record))) {}

int64_t Plan::field(std::string_view name) const {
  const plan::Field& field = record_->field(name);
  if (field.kind == plan::Field::Kind::real || field.kind == plan::Field::Kind::list)
    fail("`{}` is not one integer; read it from json()", name);
  return field.values[0];
}

std::string Plan::packed() const { return record_->packed(); }
std::string Plan::json() const { return io::dump(record_->json(), 2); }
std::string Plan::header() const { return record_->header(); }
std::string Plan::svg() const { return draw_svg(job_->interpret(*record_)); }
PlanSummary Plan::summary() const { return summarise(job_->interpret(*record_)); }
std::vector<std::string> Plan::problems() const { return find_problems(job_->interpret(*record_)); }

Plan Plan::with_record(std::string_view record) const {
  plan::Record other = *record_;
  // A packed record has zero bytes, which JSON cannot.
  if (record.find('\0') != std::string_view::npos) {
    other.unpack(record);
    job_->complete(other);
    return {job_, std::move(other)};
  }
  const io::Json json = io::parse_json(record, "the record");
  other.assign(json);
  if (!json.contains("usedCoreNum")) job_->complete(other);
  return {job_, std::move(other)};
}

std::vector<std::string> Plan::execute(uint64_t seed) const {
  const plan::Work work = job_->interpret(*record_);
  const plan::Problems found = find_problems(work);
  return found.empty() ? job_->execute(work, seed) : found;
}

}  // namespace kw
