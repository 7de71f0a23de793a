// The config's routes and upstreams. The ledger stores a route by its id, and people know it by its name.
import { get } from "./api.js";

const keptFor = 10_000;
let config = { routes: [], upstreams: [] }, names = new Map(), loadedAt = -Infinity;

export async function loadRoutes() {
  if (performance.now() - loadedAt > keptFor) {
    config = await get(["routes"]);
    names = new Map(config.routes.map((route) => [route.id, route.name]));
    loadedAt = performance.now();
  }
  return config;
}

// routeName gives the id of a route that the config no longer has.
export const routeName = (id) => names.get(id) ?? id;
