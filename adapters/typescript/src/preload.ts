// For `node --require`. `sidecar run` bundles this file, and loads it into every Node program that it starts.

import { shared } from "./shared.js";

shared().patch(__filename);
