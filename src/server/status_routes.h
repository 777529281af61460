#pragma once

#include "server/routes.h"

// The routes that report on the server, steer it, or serve its own files.

namespace quire::status_routes {

Answer model(Service& service, const Call& call);
Answer models(Service& service, const Call& call);
Answer health(Service& service, const Call& call);
Answer version(Service& service, const Call& call);
Answer metrics(Service& service, const Call& call);
Answer cache_stats(Service& service, const Call& call);
Answer cache_view(Service& service, const Call& call);
Answer clear_cache(Service& service, const Call& call);
Answer cancel(Service& service, const Call& call);
Answer page(Service& service, const Call& call);
Answer openapi(Service& service, const Call& call);

}  // namespace quire::status_routes
