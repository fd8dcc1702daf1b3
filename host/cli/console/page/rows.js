// Keeping the row that is being read, in a list that goes on changing around it.

/**
 * The `next` items of a list, and those of the `shown` ones whose rows are open, each of which keeps
 * its place. An item's `key` is that of its row.
 * @template {{ key: string }} Item
 * @param {Item[]} shown
 * @param {Item[]} next
 */
export function keepOpenRows(shown, next) {
  const isOpen = (/** @type {Item} */ { key }) =>
    document.querySelector(`details[open][data-key="${CSS.escape(key)}"]`) !== null;
  const items = next.filter((item) => !isOpen(item));
  shown.forEach((item, index) => {
    if (isOpen(item)) items.splice(index, 0, next.find(({ key }) => key === item.key) ?? item);
  });
  return items;
}
