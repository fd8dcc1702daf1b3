// The outermost code of a plugin. The build appends it to the bundle, whose modules it puts in `loadBundle`.
//
// The bundle is loaded during the build, and every instance starts with that work done. But a time or a random
// number from the build would be the same in all of them. So if loading touches either, its result is thrown
// away, and each instance loads the bundle for itself.

/** @typedef {Record<"describe" | "configure" | "onTrigger", (argument?: unknown) => unknown>} Exports */

/** @param {() => Promise<Exports>} loadBundle */
export async function startPlugin(loadBundle) {
  Reflect.set(String.prototype, "localeCompare", localeCompare);
  refuseLocales();
  let [touched, building] = [false, true];
  /** @type {(owner: object, name: string, standIn: unknown) => () => void} */
  const watch = (owner, name, standIn) => {
    const original = /** @type {PropertyDescriptor} */ (Object.getOwnPropertyDescriptor(owner, name));
    const touch = () => {
      touched = true;
      return standIn;
    };
    Object.defineProperty(owner, name, { get: touch, set: touch, configurable: true });
    return () => Object.defineProperty(owner, name, original);
  };

  // The engine aborts if these are called during a build, so until it ends they have stand-ins.
  const [real, { random }] = [{ crypto, performance }, Math];
  let calls = 0;
  const anyFraction = () => (building ? (++calls * Math.SQRT2) % 1 : random());
  const anyCrypto = {
    subtle: crypto.subtle,
    randomUUID: () => (building ? "00000000-0000-4000-8000-000000000000" : real.crypto.randomUUID()),
    getRandomValues(/** @type {Uint8Array<ArrayBuffer>} */ array) {
      if (!building) return real.crypto.getRandomValues(array);
      const bytes = new Uint8Array(array.buffer, array.byteOffset, array.byteLength);
      bytes.set(bytes.map(() => anyFraction() * 256));
      return array;
    },
  };
  const restorers = [
    watch(globalThis, "Date", Date),
    watch(globalThis, "crypto", anyCrypto),
    watch(globalThis, "performance", { now: () => (building ? 0 : real.performance.now()), timeOrigin: 0 }),
    watch(Math, "random", anyFraction),
  ];
  const built = await loadBundle();
  building = false;
  for (const restore of restorers) restore();
  return touched ? loadAtStart(loadBundle) : built;
}

/** @param {() => Promise<Exports>} loadBundle */
function loadAtStart(loadBundle) {
  /** @type {Exports} */
  let loaded;
  return {
    describe: async () => (await loadBundle()).describe(),
    /** @param {unknown} properties */
    async configure(properties) {
      loaded = await loadBundle();
      return loaded.configure(properties);
    },
    /** @param {unknown} trigger */
    onTrigger: (trigger) => loaded.onTrigger(trigger),
  };
}

/** ASCII in Unicode's default order, without capitals. The other control characters have no place in it. */
const COLLATION = "\t\n\v\f\r _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$0123456789abcdefghijklmnopqrstuvwxyz";

/**
 * The engine's own method compares code units, and so puts "B" before "a". This one gives what engines with `Intl`
 * give, or throws if that depends on a character for which it would need Unicode's tables.
 *
 * @this {unknown}
 * @param {unknown} other
 */
function localeCompare(other) {
  const [left, right] = [`${this}`, `${other}`];
  let byCase = 0;
  for (let index = 0; index < Math.max(left.length, right.length); index++) {
    const [one, two] = [left.charAt(index), right.charAt(index)];
    if (one === two) continue;
    const byLetter = Math.sign(rank(one) - rank(two));
    if (byLetter) return byLetter;
    byCase ||= one > two ? -1 : 1;
  }
  return byCase;
}

/** @param {string} character One code unit, or nothing at the end of a text. */
function rank(character) {
  if (!character) return -1;
  const found = character <= "~" ? COLLATION.indexOf(character.toLowerCase()) : -1;
  if (found < 0) {
    throw new TypeError("localeCompare orders only ASCII, because a plugin has no Intl: compare with < instead");
  }
  return found;
}

/** The engine has no `Intl`, so these methods would ignore a locale or a time zone and give a wrong answer. */
function refuseLocales() {
  /** @type {[prototype: object, method: string, ownArguments: number][]} */
  const methods = [
    [Date.prototype, "toLocaleString", 0],
    [Date.prototype, "toLocaleDateString", 0],
    [Date.prototype, "toLocaleTimeString", 0],
    [Number.prototype, "toLocaleString", 0],
    [BigInt.prototype, "toLocaleString", 0],
    [String.prototype, "localeCompare", 1],
  ];
  for (const [prototype, method, ownArguments] of methods) {
    const original = Reflect.get(prototype, method);
    /** @this {unknown} @param {unknown[]} given */
    function checked(...given) {
      if (given.slice(ownArguments).some((argument) => argument !== undefined)) {
        throw new TypeError(`${method} cannot take a locale or options, because a plugin has no Intl`);
      }
      return original.apply(this, given);
    }
    Reflect.set(prototype, method, checked);
  }
}
