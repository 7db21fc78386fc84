/** In the year 5138. A count of milliseconds has been larger since 1973, so anything above this is one. */
export const MAX_UNIX_SECONDS = 99_999_999_999;

/** cA2A counts time in whole Unix seconds. */
export function nowSeconds(): number {
  return Math.floor(Date.now() / 1000);
}
