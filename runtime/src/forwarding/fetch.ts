import { Limits, mediaTypeOf } from '@tacet/shared/http';
import { Pool } from 'undici';
import { Faults, gatewayFault, type RelayFault } from './answer.ts';
import { CONNECT_TIMEOUT_MS, connectOptions, credentials } from './connect.ts';
import { isErrorStatus } from './post.ts';
import type { Upstream } from './upstream.ts';

const FETCH_TIMEOUT_MS = 10_000;

/** A directory or key list, the gateway's refusal to give one, or the failure to ask. */
export type Fetched = { readonly body: Uint8Array } | { readonly status: number } | { readonly fault: RelayFault };

export function documentPool(plan: Upstream): Pool {
  return new Pool(new URL(plan.url).origin, {
    connect: { ...connectOptions(plan), timeout: CONNECT_TIMEOUT_MS },
    maxResponseSize: Limits.directoryBytes,
  });
}

/** GETs a document of this media type from the gateway's URL, or from another `path` on its host. */
export async function fetchDocument(pool: Pool, plan: Upstream, type: string, path?: string): Promise<Fetched> {
  const url = new URL(plan.url);
  try {
    const { statusCode, headers, body } = await pool.request({
      method: 'GET',
      path: path ?? url.pathname + url.search,
      headers: { accept: type, ...credentials(plan) },
      signal: AbortSignal.timeout(FETCH_TIMEOUT_MS),
    });
    if (statusCode === 200 && mediaTypeOf(headers['content-type']) === type) return { body: await body.bytes() };
    await body.dump();
    return isErrorStatus(statusCode) ? { status: statusCode } : { fault: Faults.badAnswer };
  } catch (error) {
    return { fault: gatewayFault(error) };
  }
}
