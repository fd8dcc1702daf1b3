import * as host from "headrace:processor/logging@0.1.0";

const at = (level: string) => (message: unknown) => host.log(level, String(message));

/** The host's log, by level. What goes to `console` reaches it too. */
export const log = { debug: at("debug"), info: at("info"), warn: at("warn"), error: at("error") };
