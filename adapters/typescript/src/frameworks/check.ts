// Refuses a write from a framework that the package cannot follow. Its scope would be wrong, and a pause would be missed.

import { SidecarError } from "../errors.js";
import type { Frame } from "../frames.js";
import { warn } from "../log.js";
import { unseenGraph } from "./langchain.js";
import { checkVersions } from "./versions.js";

/** A framework may hand the error to the model, so it is also logged, and keeps the run from being committed. */
export function checkFrameworks(frame: Frame): void {
  checkVersions();
  const reason = frame.unseen ?? unseenGraph(frame);
  if (reason) {
    warn(reason);
    frame.blocks.forEach((block) => block.failures.set(reason, "a call was not sent, because the package cannot track its framework"));
    throw new SidecarError(reason);
  }
}
