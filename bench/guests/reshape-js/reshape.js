// The reshaping itself. The Node.js loop that the plugin is compared with imports this file too.

/** Smaller orders are dropped: a tenth of them. */
const LEAST_AMOUNT = 10_000;

/** @param {{ id: string, user: { id: number }, amount: number }} order */
export function reshape({ id, user, amount }) {
  return amount < LEAST_AMOUNT ? null : { id, user: user.id, amount };
}
