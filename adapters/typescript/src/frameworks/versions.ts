// Refuses a version of a framework whose hooks the package does not know.

import fs from "node:fs";
import { createRequire } from "node:module";
import path from "node:path";

import { SidecarError } from "../errors.js";
import { field, parseJson, textField } from "../json.js";

const SUPPORTED = {
  "@langchain/langgraph": { oldest: "1.7.5", newestMajor: 1 },
  ai: { oldest: "6.0.347", newestMajor: 7 },
};

export function checkVersion(name: keyof typeof SUPPORTED, folder: string): void {
  const version = textField(manifestIn(folder), "version");
  const { oldest, newestMajor } = SUPPORTED[name];
  if (version && version.localeCompare(oldest, "en", { numeric: true }) < 0) {
    throw new SidecarError(`${name} ${version} is not supported. Upgrade it to ${oldest} or later.`);
  }
  if (version && Number.parseInt(version) > newestMajor) {
    throw new SidecarError(`${name} ${version} is not supported. Use ${name} ${newestMajor}, or upgrade the sidecar.`);
  }
}

let isChecked = false;

/** An AI SDK without the hooks gives no sign that it is loaded. So this checks what the program's package.json names. */
export function checkVersions(): void {
  if (isChecked) {
    return;
  }
  const entry = process.argv[1] && fs.existsSync(process.argv[1]) ? fs.realpathSync(process.argv[1]) : path.resolve("program");
  let folder = entry;
  while (!manifestIn(folder) && folder !== path.dirname(folder)) {
    folder = path.dirname(folder);
  }
  const manifest = manifestIn(folder);
  for (const name of Object.keys(SUPPORTED) as (keyof typeof SUPPORTED)[]) {
    const isNamed = field(field(manifest, "dependencies"), name) ?? field(field(manifest, "devDependencies"), name);
    const places = isNamed ? createRequire(path.join(folder, "package.json")).resolve.paths(name) : [];
    const installed = places?.map((place) => path.join(place, name)).find(manifestIn);
    if (installed) {
      checkVersion(name, installed);
    }
  }
  isChecked = true;
}

function manifestIn(folder: string): unknown {
  const file = path.join(folder, "package.json");
  return fs.existsSync(file) ? parseJson(fs.readFileSync(file, "utf8")) : undefined;
}
