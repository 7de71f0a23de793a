// Tells a model that a write in its tool call was replayed, refused or left unknown, whatever the tool did with it.

import { OutcomeUnknown, PossibleDuplicate, type Refusal } from "./errors.js";
import { isObject, parseJson, textField } from "./json.js";
import type { Answer } from "./writes.js";

export const FIELD = "sidecar_note";

const REPLAYED = "This was already done by an earlier call, and was not done again. The tool got the earlier result.";
const UNKNOWN =
  "The outcome of this call is unknown, and it may have taken effect. Do not send it another way, or with other " +
  "values. It is safe to try the same call again.";
const DUPLICATE = "Refused as possible-duplicate. Nothing was sent, because an earlier call has done this.";
const BODY_TIMEOUT_MS = 2000;

/** Some sentences of a note. They are left out if the tool's result has `gist`. */
interface Part {
  text: string;
  gist: string;
}

function partOf(text: string, gist = text): Part {
  return { text, gist };
}

/** What the sidecar said to the writes of one tool call. */
export class Notes {
  /** Whether the last write got `possible-duplicate` or `outcome-unknown`. */
  refused = false;
  failed: Answer[] = [];
  readonly #byEffect = new Map<string | undefined, Part[]>();
  readonly #unknown = new Map<string | undefined, Part[]>();
  /** The effects that this tool call made, and its requests that got no answer. */
  readonly #own = new Set<string | undefined>();
  readonly #bodies: Promise<void>[] = [];

  answered(answer: Answer, request: string, differences: string[] = []): void {
    this.refused = answer.code === PossibleDuplicate.code || answer.code === OutcomeUnknown.code;
    this.failed = this.failed.filter((earlier) => !earlier.isExpectedRejection); // the tool went on
    // A write that no route guards has no outcome.
    if (answer.outcome && answer.failed) {
      this.failed.push(answer);
    }
    // This stands if the refusal's body never comes.
    if (answer.code === PossibleDuplicate.code) {
      this.#byEffect.set(answer.effect, [partOf(DUPLICATE)]);
    }
    if (answer.isUnknown) {
      this.#unknown.set(answer.effect, [partOf(UNKNOWN)]);
    } else if (answer.outcome !== "refused") {
      this.#unknown.delete(answer.effect);
    }
    if (answer.outcome === "replayed" || answer.outcome === "recovered") {
      this.#replayed(request, answer.effect, differences);
    } else if (answer.outcome !== "refused") {
      this.#own.add(answer.effect); // a refusal can name an effect that another call made
    }
  }

  /** Makes `complete` wait for a refusal's body, which a tool need not read. It gives the function that ends the wait. */
  expectBody(): () => void {
    let arrive = (): void => undefined;
    const arrival = new Promise<void>((resolve) => {
      const timer = setTimeout(resolve, BODY_TIMEOUT_MS);
      arrive = () => {
        clearTimeout(timer);
        resolve();
      };
    });
    this.#bodies.push(arrival);
    return arrive;
  }

  async complete(): Promise<void> {
    await Promise.all(this.#bodies);
  }

  lost(request: string): void {
    this.refused = false;
    this.#own.add(request);
  }

  /** Leaves a replay's note out if the tool passes on the sidecar's own. */
  saidByTheSidecar(effect: string | undefined, text: string): void {
    for (const part of this.#byEffect.get(effect) ?? []) {
      part.gist = text;
    }
  }

  /** Puts a refusal's own words in the note. */
  explain(refusal: Refusal | undefined): void {
    if (refusal instanceof OutcomeUnknown) {
      this.#unknown.set(refusal.effect, [partOf(`The sidecar says ${refusal.code}. ${refusal.detail}`, refusal.detail)]);
    } else if (refusal instanceof PossibleDuplicate) {
      const parts = [partOf(`Refused as ${refusal.code}. ${refusal.detail}`, refusal.detail)];
      if (refusal.result) {
        const { status, body = "" } = refusal.result;
        parts.push(partOf(`The earlier call's response: ${status} ${body}`, body || String(status)));
      }
      this.#byEffect.set(refusal.effect, parts);
    }
  }

  adopt(inner: Notes): void {
    inner.#byEffect.forEach((parts, effect) => this.#byEffect.set(effect, parts));
    inner.#unknown.forEach((parts, effect) => this.#unknown.set(effect, parts));
  }

  /** Gives the note, without what the tool's result already says. */
  text(result: unknown = ""): string {
    const parts = [...this.#byEffect.values(), ...this.#unknown.values()].flat();
    const said = parts.length ? letters(typeof result === "string" ? result : JSON.stringify(result)) : "";
    const unsaid = parts.filter((part) => !said || !said.includes(letters(part.gist)));
    return [...new Set(unsaid.map((part) => part.text))].join(" ");
  }

  /** Gives a tool's result with the note. A JSON object or array is still JSON afterwards. */
  addedTo(result: string): string {
    const note = this.text(result);
    if (!note) {
      return result;
    }
    const value = parseJson(result);
    const member = `"${FIELD}": ${JSON.stringify(note)}`;
    if (Array.isArray(value)) {
      return `{"result": ${result}, ${member}}`;
    }
    // It is not encoded again, which could change a number.
    if (isObject(value)) {
      return `${result.trimEnd().slice(0, -1)}${Object.keys(value).length ? ", " : ""}${member}}`;
    }
    return `${result}\n\n${FIELD}: ${note}`;
  }

  /** Gives a tool's content blocks with one more for the note. */
  addedToBlocks(blocks: unknown[]): unknown[] {
    const note = this.text(blocks);
    return note ? [...blocks, { type: "text", text: `${FIELD}: ${note}` }] : blocks;
  }

  /** Stands for the result of a tool that threw on a refusal. The error's message is left out, as it can quote a URL. */
  afterFailure(error: unknown): string {
    return this.addedTo(`The tool raised ${textField(error, "name") ?? "an error"}.`);
  }

  /** Says nothing of a tool's or an SDK's retry of its own call, unless the retry had other values. */
  #replayed(request: string, effect: string | undefined, differences: string[]): void {
    if (differences.length) {
      const fields = `These fields differed, and only their earlier values apply: ${differences.join(", ")}.`;
      this.#byEffect.set(effect, [partOf(REPLAYED), partOf(fields)]);
    } else if (!this.#own.has(effect) && !this.#own.has(request)) {
      this.#byEffect.set(effect, [partOf(REPLAYED)]);
    }
  }
}

/** Makes a text comparable with its quotation in JSON. */
function letters(text: string): string {
  return text.replace(/\\+(u[0-9a-fA-F]{4}|[nrt])|[^A-Za-z0-9]/g, "");
}
