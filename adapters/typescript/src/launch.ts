// Tells `sidecar run --undo-on-failure` that its program ends in a pause, so that the launch's run is not committed.

import { writeFileSync } from "node:fs";

import { Block, type Frame } from "./frames.js";

let launch: Block | undefined;

/** Gives the blocks that a framework's pause keeps open. Outside `run()`, that is the launch, if it is going to commit. */
export function pausedBy(frame: Frame): readonly Block[] {
  const path = process.env.SIDECAR_PAUSE_FILE;
  if (frame.blocks.length > 0 || !path) {
    return frame.blocks;
  }
  if (!launch) {
    const { blockers } = (launch = new Block(""));
    process.on("exit", () => {
      const [reason] = blockers.values();
      if (reason) {
        writeFileSync(path, reason);
      }
    });
  }
  return [launch];
}
