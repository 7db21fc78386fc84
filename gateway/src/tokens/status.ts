import { REFUSALS, type RefusalCode } from './refusals.ts';

/** The HTTP status that stands for a refusal under `bare`. A 407 needs `Proxy-Authenticate` beside it. */
export function tokenErrorStatus(code: string): number | undefined {
  return Object.hasOwn(REFUSALS, code) ? REFUSALS[code as RefusalCode][0] : undefined;
}
