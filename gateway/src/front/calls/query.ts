import { TacetError } from '@tacet/shared/errors';
import type { ServedCall } from '../../service.ts';

/** The query of a call whose operation stands for this method and path. Any other request is refused. */
export function queryOf(call: ServedCall, method: string, path: string): URLSearchParams {
  if (call.method !== method || call.path.split('?', 1)[0] !== path) {
    throw new TacetError('OPERATION_MISMATCH', `${call.opening.operation} is ${method} ${path}.`);
  }
  return new URLSearchParams(call.path.slice(path.length));
}
