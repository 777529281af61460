#pragma once

#include <vector>

#include "engine/request.h"
#include "engine/stats.h"

namespace quire {

/// All but the tally. `requests` are the tenant's.
TenantView survey(const KvCache& cache, TenantId tenant, std::vector<const Request*> requests);

}  // namespace quire
