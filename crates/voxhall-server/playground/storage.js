// Keeps the person's work in their browser. One that refuses, or is full, costs only that.

const PREFIX = "voxhall-";
const FILES = "files";

/**
 * Each tab has its own, and a new tab starts with the latest of any.
 * @param {string} name
 * @param {unknown} value
 */
export function keep(name, value) {
  try {
    for (const storage of [sessionStorage, localStorage]) storage.setItem(PREFIX + name, JSON.stringify(value));
  } catch {
    // The page still has it.
  }
}

/** @param {string} name */
export function recall(name) {
  try {
    return JSON.parse(sessionStorage.getItem(PREFIX + name) ?? localStorage.getItem(PREFIX + name) ?? "null");
  } catch {
    return null;
  }
}

/**
 * For a value that holds audio.
 * @param {string} name
 * @param {unknown} value
 */
export function keepLarge(name, value) {
  return transact("readwrite", (store) => store.put(value, name)).catch(() => {});
}

/** @param {string} name */
export function recallLarge(name) {
  return transact("readonly", (store) => store.get(name)).catch(() => undefined);
}

/**
 * @param {IDBTransactionMode} mode
 * @param {(store: IDBObjectStore) => IDBRequest} ask
 */
async function transact(mode, ask) {
  const opening = indexedDB.open(PREFIX + FILES);
  opening.onupgradeneeded = () => opening.result.createObjectStore(FILES);
  await new Promise((resolve, reject) => Object.assign(opening, { onsuccess: resolve, onerror: reject }));
  const transaction = opening.result.transaction(FILES, mode);
  const request = ask(transaction.objectStore(FILES));
  // It closes once the transaction is over.
  opening.result.close();
  await new Promise((resolve, reject) => Object.assign(transaction, { oncomplete: resolve, onabort: reject }));
  return request.result;
}
