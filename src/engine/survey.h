#pragma once

#include <vector>

#include "engine/request.h"
#include "engine/stats.h"
#include "engine/tenants.h"

namespace quire {

/// Fills in the figures that the cache and the scheduler keep.
void survey(const KvCache& cache, const Scheduler& scheduler, EngineStats& stats);

/// All but the tally. `requests` are the tenant's.
TenantView survey(const KvCache& cache, TenantId tenant, std::vector<const Request*> requests);

std::vector<TenantView::Conversation> survey_conversations(const PrefixIndex& index, TenantId tenant,
                                                           const std::deque<Tenants::EndedRequest>& ended);

}  // namespace quire
