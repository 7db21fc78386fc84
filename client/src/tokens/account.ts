/** What a wallet shows when it draws: an account's secret, or a JWT from the operator's OIDC provider. */
import { readSecret } from '@tacet/runtime/files';
import { backoffMs } from '@tacet/runtime/limits';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { isJwt } from '@tacet/shared/tokens';

/** The secret or JWT itself, a file that something else keeps current, or a function that fetches a fresh JWT. */
export type AccountSource = string | { readonly file: string } | (() => string | Promise<string>);

const REFRESH_MS = { least: 1000, most: 3_600_000 };
const FETCH_TIMEOUT_MS = 60_000;

interface AccountClock {
  now(): number;
  /** Returns what cancels the work. */
  at(time: number, work: () => Promise<void>): () => void;
}

export interface HeldAccount {
  /** The secret or JWT in hand. It never asks the provider, since that request would show. */
  current(): Promise<string>;
  close(): void;
}

/** Nothing if there is no account. `onFault` hears of each refresh that fails. */
export function holdAccount(
  source: AccountSource | undefined,
  timing: AccountClock,
  onFault: (error: unknown) => void,
): HeldAccount | undefined {
  if (typeof source === 'function') return refreshed(source, timing, onFault);
  if (typeof source === 'object')
    return { current: async () => readSecret(source.file, 'account file'), close: () => {} };
  const account = source?.trim();
  return account ? { current: async () => account, close: () => {} } : undefined;
}

/**
 * A request to the provider names the account, outside any cover. A draw for an empty wallet follows a call, so no draw
 * may cause one: the function runs at the start, and then when half of its last JWT's remaining life is over.
 */
function refreshed(
  fetch: () => string | Promise<string>,
  timing: AccountClock,
  onFault: (error: unknown) => void,
): HeldAccount {
  let held: string | undefined;
  let [failures, closed, cancel] = [0, false, (): void => {}];

  /** A timer may fire early. */
  const at = (time: number, work: () => Promise<void>): void => {
    if (!closed) cancel = timing.at(time, async () => (timing.now() < time ? at(time, work) : work()));
  };
  async function refresh(): Promise<void> {
    let waitMs: number;
    try {
      const answer = await new Promise<string>((resolve, reject) => {
        at(timing.now() + FETCH_TIMEOUT_MS, async () => reject(new Error('It did not answer within a minute.')));
        Promise.resolve().then(fetch).then(resolve, reject);
      });
      if (typeof answer !== 'string' || !answer.trim()) throw new Error('It gave no text.');
      const leftMs = expiryOf(answer.trim()) - timing.now();
      held = answer.trim();
      if (leftMs <= 0) throw new Error('It gave a JWT that has expired.');
      failures = 0;
      waitMs = Math.min(REFRESH_MS.most, Math.max(REFRESH_MS.least, leftMs / 2));
    } catch (error) {
      if (!closed) onFault(new Error(`The account function failed: ${messageOf(error)}`));
      waitMs = backoffMs(failures++, { firstMs: REFRESH_MS.least });
    }
    cancel();
    at(timing.now() + waitMs, refresh);
  }

  const closing = new AbortController();
  const first = Promise.race([refresh(), new Promise((resolve) => closing.signal.addEventListener('abort', resolve))]);
  return {
    async current(): Promise<string> {
      await first;
      if (held) return held;
      throw new TacetError('ACCOUNT_MISSING', 'The account function has given nothing yet. It is being tried again.');
    },
    close(): void {
      closed = true;
      cancel();
      closing.abort();
    },
  };
}

function expiryOf(account: string): number {
  const claims = isJwt(account) ? claimsOf(account) : {};
  if (!claims) throw new Error('It gave a JWT that cannot be read.');
  return typeof claims.exp === 'number' ? claims.exp * 1000 : Number.POSITIVE_INFINITY;
}

/** Whose JWT this is. */
export function subjectOf(jwt: string): string {
  const { iss, sub } = claimsOf(jwt) ?? {};
  return JSON.stringify([iss, sub]);
}

/** Unverified, since they only set a timer and name a row. */
function claimsOf(jwt: string): Record<string, unknown> | undefined {
  try {
    return JSON.parse(Buffer.from(jwt.split('.')[1] ?? '', 'base64url').toString());
  } catch {
    return undefined;
  }
}
