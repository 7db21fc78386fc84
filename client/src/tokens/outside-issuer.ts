import type { DataKeyPlace } from '@tacet/runtime/files';
import { checkUrl, connectOption, readBody } from '@tacet/runtime/net';
import { decodeUtf8 } from '@tacet/shared/bytes';
import type { Directory } from '@tacet/shared/directory';
import { messageOf, TacetError } from '@tacet/shared/errors';
import { Limits } from '@tacet/shared/http';
import { encodeTokenRequest, periodChallenge, TOKEN_TYPE, TokenKey, TokenMediaType } from '@tacet/shared/tokens';
import { fetch, Pool, type RequestInit } from 'undici';
import { z } from 'zod';
import { WalletStore, walletFault } from './store.ts';

const DIRECTORY_PATH = '/.well-known/private-token-issuer-directory';
const TIMEOUT_MS = 30_000;

/** RFC 9578 §4. */
const issuerDirectory = z.object({
  'issuer-request-uri': z.string(),
  'token-keys': z.array(
    z.object({ 'token-type': z.number(), 'token-key': z.string(), 'not-before': z.number().optional() }),
  ),
});

interface IssuerOptions extends DataKeyPlace {
  /** The issuer's origin. Its host is the issuer's name, and must be the one that the gateway trusts. */
  readonly issuer: string;
  /** Sent as `Authorization: Bearer`. */
  readonly secret?: string | undefined;
  readonly gatewayKey: string;
  /** How many tokens to hold for each period in the directory. */
  readonly count: number;
  readonly insecureHttp?: boolean;
}

/**
 * Fills a gateway's wallet from an outside RFC 9578 issuer that the gateway trusts.
 * These requests go straight to the issuer, outside any cover, so the wallet never makes them by itself.
 */
export async function fetchFromIssuer(directory: Directory, options: IssuerOptions): Promise<void> {
  const origin = checkUrl(options.issuer, 'The issuer URL', options.insecureHttp);
  const { requestUrl, keys } = await readIssuer(new URL(DIRECTORY_PATH, origin));
  const secret = options.secret?.trim();
  if (secret && !/^[\x20-\x7e]+$/.test(secret))
    throw new TacetError('CONFIG_ERROR', "The issuer's secret is not one line of ASCII.");
  checkUrl(requestUrl.href, "The issuer's request URL", options.insecureHttp);
  if (secret && requestUrl.origin !== origin.origin) {
    throw new TacetError(
      'TOKEN_ISSUER_REFUSED',
      `The issuer sends requests on to ${requestUrl.host}, which is not given your secret.`,
    );
  }
  const headers = { 'content-type': TokenMediaType.request, ...(secret && { authorization: `Bearer ${secret}` }) };

  const supplies = directory.periods.flatMap((period) => {
    const tokenKey = keys.find((key) => period.tokenKeys.includes(key));
    return tokenKey && period.end > Date.now() ? [{ period, tokenKey }] : [];
  });
  if (supplies.length === 0) {
    const message = `The gateway's signed directory lists no key of ${origin.host}. Ask the operator which issuer it trusts.`;
    throw new TacetError('TOKEN_KEY_UNLISTED', message);
  }

  const store = new WalletStore(options, options.gatewayKey);
  try {
    await store.prune(directory, Date.now());
    for (const { period, tokenKey } of supplies) {
      const { start, end, generation } = period;
      const label = { start, end, generation, keys: [tokenKey], scope: origin.host, outside: true };
      const stock = await store.labelled(label);
      const missing = Math.max(0, options.count - stock.worth);
      const key = new TokenKey(Buffer.from(tokenKey, 'base64url'));
      // Singly, since that is the one form that every issuer takes.
      for (const { request, finalize } of key.blind(
        periodChallenge(options.gatewayKey, period, origin.host),
        missing,
      )) {
        const response = await ask(requestUrl, { method: 'POST', headers, body: encodeTokenRequest(request) });
        await stock.add(finalize(response));
      }
    }
  } catch (error) {
    walletFault(error);
  } finally {
    await store.close();
  }
}

/** The keys of type 2 that are in force, in the issuer's order of preference. */
async function readIssuer(url: URL): Promise<{ requestUrl: URL; keys: string[] }> {
  const body = await ask(url, { headers: { accept: TokenMediaType.directory } });
  try {
    const listed = issuerDirectory.parse(JSON.parse(decodeUtf8(body)));
    const keys = listed['token-keys']
      .filter((key) => key['token-type'] === TOKEN_TYPE && (key['not-before'] ?? 0) * 1000 <= Date.now())
      .map((key) => Buffer.from(key['token-key'], 'base64url').toString('base64url'));
    return { requestUrl: new URL(listed['issuer-request-uri'], url), keys };
  } catch (cause) {
    throw new TacetError('TOKEN_RESPONSE_INVALID', `${url.href} is not an issuer directory. Check the issuer's URL.`, {
      cause,
    });
  }
}

async function ask(url: URL, request: RequestInit): Promise<Uint8Array> {
  const dispatcher = new Pool(url.origin, { connect: connectOption(url) });
  try {
    const signal = AbortSignal.timeout(TIMEOUT_MS);
    const response = await fetch(url, { ...request, dispatcher, redirect: 'manual', signal });
    if (response.status === 200 && response.body) return await readBody(response.body, Limits.directoryBytes);
    await response.body?.cancel();
    const advice = "Check the issuer's URL and TACET_ISSUER_SECRET, and your quota there.";
    throw new TacetError('TOKEN_ISSUER_REFUSED', `The issuer ${url.host} answered ${response.status}. ${advice}`);
  } catch (error) {
    if (error instanceof TacetError) throw error;
    const reason = messageOf((error as Error).cause ?? error);
    throw new TacetError('ISSUER_UNREACHABLE', `Cannot reach the issuer ${url.host} (${reason}). Check its URL.`);
  } finally {
    await dispatcher.destroy();
  }
}
