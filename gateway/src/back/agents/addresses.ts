import { isObject, type Json } from '@tacet/shared/a2a';

export const WITHHELD = '[address withheld]';

/** Hosts that mean something only inside a network (RFC 1918, 3927, 4193, 6598, 6761, 6762, 8375). */
const PRIVATE_HOST = [
  String.raw`(?:10|127|0)(?:\.\d{1,3}){3}`,
  String.raw`(?:192\.168|169\.254|172\.(?:1[6-9]|2\d|3[01])|100\.(?:6[4-9]|[7-9]\d|1[01]\d|12[0-7]))(?:\.\d{1,3}){2}`,
  String.raw`\[(?:::1?|f[cde][\da-f:]{2,40})\]`,
  'localhost',
  String.raw`(?:[\w-]{1,63}\.){1,8}(?:local|localhost|internal|home\.arpa)`,
].join('|');

/** An agent may quote a webhook that it refuses. This is the end of one, with or without what comes before. */
const MAILBOX_URL = String.raw`(?:\bhttps?://[^\s"']{1,256}?)?/[\w-]{22}/[\w-]{43}(?![\w-])`;

const WHOLE_PRIVATE_HOST = new RegExp(`^(?:${PRIVATE_HOST}|[^.[]+)$`, 'i');

export function isPrivateUrl(text: string): boolean {
  return URL.canParse(text) && WHOLE_PRIVATE_HOST.test(new URL(text).hostname);
}

/** Finds the addresses of an agent in text that is about to leave the operator's network. */
export class InternalAddresses {
  readonly #own: RegExp;
  readonly #any: RegExp;

  constructor(urls: readonly URL[]) {
    // A name of one label, such as "agent", is also a word: it counts only after a scheme or before a port.
    const hosts = urls.map(({ hostname }) => {
      const host = hostname.replace(/[^\w-]/g, '\\$&');
      return /[.[]/.test(hostname) ? host : String.raw`(?<=://)${host}|${host}(?=:\d)`;
    });
    this.#own = addressPattern(hosts.join('|'));
    this.#any = addressPattern([...hosts, PRIVATE_HOST].join('|'), MAILBOX_URL);
  }

  /** For a card, whose prose may speak of private addresses that are not the agent's. */
  withholdOwn<T extends Json>(value: T): T {
    return withhold(value, this.#own) as T;
  }

  /** For errors, which also tend to name whatever the agent itself failed to reach. */
  withholdAny<T extends Json>(value: T): T {
    return withhold(value, this.#any) as T;
  }
}

function addressPattern(hosts: string, ...others: string[]): RegExp {
  const scheme = String.raw`(?:\b[a-z]{2,12}://(?:[^\s/@]{1,256}@)?)?`;
  const address = String.raw`${scheme}(?<![\w.-])(?:${hosts})(?![\w-]|\.\w)(?::\d+)?(?:/[^\s"'<>)]*)?`;
  return new RegExp([address, ...others].join('|'), 'gi');
}

function withhold(value: Json | undefined, pattern: RegExp): Json | undefined {
  if (typeof value === 'string') return value.replace(pattern, WITHHELD);
  if (Array.isArray(value)) return value.map((item) => withhold(item, pattern) as Json);
  if (!isObject(value)) return value;
  return Object.fromEntries(
    Object.entries(value).map(([name, member]) => [withhold(name, pattern), withhold(member, pattern)]),
  );
}
