import { type Json, objectsIn, visitResult } from '@tacet/shared/a2a';
import type { A2AMethod } from '@tacet/shared/call';
import { TacetError } from '@tacet/shared/errors';
import type { Warn } from '../session/warnings.ts';

/** Fetching such a part would show the caller's address, and when it is at work, to a host that the agent chose. */
export function checkUrlParts(method: A2AMethod, result: Json, policy: 'warn' | 'refuse', warn: Warn): void {
  visitResult(method, result, (node) => {
    if (node.role === 'ROLE_USER') return;
    const holders = [node, ...objectsIn(node.artifacts), ...objectsIn([node.artifact ?? null])];
    const parts = holders.flatMap((holder) => objectsIn(holder.parts));
    if (!parts.some(({ url }) => typeof url === 'string' && !/^data:/i.test(url))) return;
    if (policy === 'refuse') {
      throw new TacetError(
        'URL_PART_REFUSED',
        'The agent answered with a part given by URL. Ask it for the bytes, or allow such parts with --url-parts warn.',
      );
    }
    warn('An agent answered with a part given by URL. Fetching it shows your address to a host that the agent chose.');
  });
}
