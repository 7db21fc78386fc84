import { type GatewayState, openState, stateSchema } from '@tacet/gateway/state';
import { createLogger } from '@tacet/runtime/log';
import type { Invocation } from '../command.ts';

/** Opens the gateway's store that the `STATE` flags name, for the length of `work`. */
export async function withState<T>(
  invocation: Invocation,
  work: (state: GatewayState) => Promise<T>,
  options?: { create: boolean },
): Promise<T> {
  const state = await openState(await invocation.settings(stateSchema), createLogger('warn'), options);
  try {
    return await work(state);
  } finally {
    await state.close();
  }
}
