/** Accounts that are subjects of the operator's OpenID Connect provider. A draw shows one of its JWTs. */
import type { Logger } from '@tacet/runtime/log';
import { checkUrl, connectOption, readBody } from '@tacet/runtime/net';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { SCOPE_NAME } from '@tacet/shared/tokens';
import type { JWTPayload, JWTVerifyGetKey } from 'jose';
import { refusal } from './refusals.ts';
import type { OidcSettings } from './settings.ts';

const REFRESH_MS = 5 * 60_000;
/** Anyone can name a key that does not exist, so that has the provider asked no more often than this. */
const COOLDOWN_MS = 10_000;
/** How long keys in hand outlive an outage of the provider, which may have withdrawn them. */
const MAX_KEY_AGE_MS = 3_600_000;
const TIMEOUT_MS = 5000;
const DOCUMENT_BYTES = 256 * 1024;
const CLOCK_TOLERANCE_SECONDS = 60;
/** A draw can be begun with no JWT and held open, so its start vouches for an expired one no longer than this. */
const MAX_DRAW_MS = 3_600_000;
const MAX_SCOPES = 64;

export interface Subject {
  readonly subject: string;
  readonly scopes: string[];
  readonly quota: number;
}

export class OidcProvider {
  readonly #settings: OidcSettings;
  readonly #insecureHttp: boolean;
  readonly #logger: Logger;
  readonly #closing = new AbortController();
  readonly #timer = setInterval(() => this.#refresh(), REFRESH_MS).unref();
  #keys: { readonly find: JWTVerifyGetKey; readonly at: number } | undefined;
  #asked = { at: Number.NEGATIVE_INFINITY, done: Promise.resolve() };

  /** The gateway starts, and secrets of its own work, whether or not the provider answers. */
  constructor(settings: OidcSettings, insecureHttp: boolean, logger: Logger) {
    checkUrl(settings.issuer, 'The OIDC issuer', insecureHttp);
    this.#settings = settings;
    this.#insecureHttp = insecureHttp;
    this.#logger = logger;
    void this.#refresh();
  }

  /** `at` is when the draw began: in the draw stream it may take a minute to arrive. */
  async verify(jwt: string, at: number): Promise<Subject> {
    const { jwtVerify } = await import('jose');
    const { issuer, audience } = this.#settings;
    const rules = { issuer, audience, requiredClaims: ['exp', 'sub'], clockTolerance: CLOCK_TOLERANCE_SECONDS };
    const currentDate = new Date(Math.max(at, Date.now() - MAX_DRAW_MS));
    const { payload } = await jwtVerify(jwt, this.#findKey, { ...rules, currentDate }).catch((error) => {
      if (error instanceof TacetError) throw error;
      if (error.code === 'ERR_JWT_EXPIRED') throw refusal('ACCOUNT_JWT_EXPIRED');
      throw error.code === 'ERR_JWT_CLAIM_VALIDATION_FAILED' ? badClaim(error.claim) : refusal('ACCOUNT_JWT_INVALID');
    });
    return subjectOf(payload, this.#settings);
  }

  close(): void {
    clearInterval(this.#timer);
    this.#closing.abort();
  }

  readonly #findKey: JWTVerifyGetKey = async (header, token) => {
    const find = async (): Promise<Awaited<ReturnType<JWTVerifyGetKey>>> => {
      if (!this.#keys || performance.now() - this.#keys.at > MAX_KEY_AGE_MS) throw refusal('ACCOUNT_PROVIDER_DOWN');
      return this.#keys.find(header, token);
    };
    return find().catch(() => this.#refresh().then(find));
  };

  #refresh(): Promise<void> {
    const at = performance.now();
    if (at - this.#asked.at < COOLDOWN_MS) return this.#asked.done;
    const { signal } = this.#closing;
    const done = fetchProviderKeys(this.#settings.issuer, this.#insecureHttp, signal).then(
      (find) => {
        this.#keys = { find, at };
      },
      (error) => {
        if (!signal.aborted) this.#logger.error({ cause: messageOf(error) }, "Cannot fetch the OIDC provider's keys.");
      },
    );
    this.#asked = { at, done };
    return done;
  }
}

/** OpenID Connect Discovery 1.0 §4. A key set holds public keys only, so no JWT passes under `none` or an HMAC. */
export async function fetchProviderKeys(
  issuer: string,
  insecureHttp: boolean,
  signal?: AbortSignal,
): Promise<JWTVerifyGetKey> {
  const [{ Client }, { createLocalJWKSet }] = await Promise.all([import('undici'), import('jose')]);
  async function get<T>(text: string, what: string): Promise<T> {
    const url = checkUrl(text, what, insecureHttp);
    const client = new Client(url.origin, { connect: connectOption(url, { timeout: TIMEOUT_MS }) });
    const stop = (): void => void client.destroy(new Error(`${url} did not answer in time.`));
    const timer = setTimeout(stop, TIMEOUT_MS);
    signal?.addEventListener('abort', stop);
    try {
      signal?.throwIfAborted();
      const request = { method: 'GET', path: url.pathname + url.search, headers: { accept: 'application/json, */*' } };
      const { statusCode, body } = await client.request(request);
      const content = await readBody(body, DOCUMENT_BYTES);
      if (statusCode !== 200) throw new Error(`${url} answers ${statusCode}.`);
      const document = await Promise.resolve(content.toString())
        .then(JSON.parse)
        .catch(() => undefined);
      if (!document) throw new Error(`${url} does not answer with JSON.`);
      return document;
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener('abort', stop);
      await client.destroy();
    }
  }
  const discovery = `${issuer.replace(/\/$/, '')}/.well-known/openid-configuration`;
  const found = await get<{ issuer?: string; jwks_uri?: string }>(discovery, 'The OIDC issuer');
  if (found.issuer !== issuer) {
    throw new Error(`The provider calls itself ${JSON.stringify(found.issuer)}. Set oidc.issuer to exactly that.`);
  }
  return createLocalJWKSet(await get(String(found.jwks_uri), "The OIDC provider's jwks_uri"));
}

/** A claim that is missing gives nothing, unless the operator has said what it gives. */
function subjectOf(claims: JWTPayload, settings: OidcSettings): Subject {
  const { scopeClaim, quotaClaim } = settings;
  const [scopes, quota] = [claims[scopeClaim] ?? settings.scopes, claims[quotaClaim] ?? settings.quota];
  if (typeof claims.sub !== 'string' || !/^[\x20-\x7e]{1,255}$/.test(claims.sub)) throw badClaim('sub');
  const names: unknown = typeof scopes === 'string' ? scopes.split(' ') : scopes;
  if (!Array.isArray(names)) throw badClaim(scopeClaim);
  // Many providers write every custom claim as text.
  if (!['string', 'number'].includes(typeof quota) || !/^\d{1,15}$/.test(String(quota))) throw badClaim(quotaClaim);
  // OAuth's own `scope` also holds names that are meant for others.
  const usable = new Set<string>(names.filter((name) => typeof name === 'string' && SCOPE_NAME.test(name)));
  if (usable.size > MAX_SCOPES) throw badClaim(scopeClaim);
  return { subject: claims.sub, scopes: [...usable], quota: Number(quota) };
}

function badClaim(claim: string): TacetError {
  return new TacetError('ACCOUNT_JWT_INVALID', `The JWT's claim "${claim}" is missing or wrong. Ask the operator.`);
}
