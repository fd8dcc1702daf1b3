// The outermost code of a plugin. The build appends it to the bundle, whose modules it puts in `loadBundle`.
//
// The bundle is loaded during the build, and every instance starts with that work done. But a time or a random
// number from the build would be the same in all of them. So if loading touches either, its result is thrown
// away, and each instance loads the bundle for itself.

/** @typedef {Record<"describe" | "configure" | "onTrigger", (argument?: unknown) => unknown>} Exports */

/** @param {() => Promise<Exports>} loadBundle */
export async function startPlugin(loadBundle) {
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
