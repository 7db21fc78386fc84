import { createHmac, randomBytes, timingSafeEqual } from 'node:crypto';
import { GROUP_LIMITS } from '@tacet/shared/endpoint';

const [BODY_BYTES, MAC_BYTES] = [12, 16];

/**
 * Offers and mailboxes cost no token, and the gateway cannot see a sealed read's secret. So it admits whoever has paid
 * for a key package lately, by a pass that any node can check and none has to store.
 */
export class Passes {
  readonly #secret: Uint8Array;

  constructor(secret: Uint8Array) {
    this.#secret = secret;
  }

  issue(agent: string, now: number): Uint8Array {
    const body = randomBytes(BODY_BYTES);
    body.writeUInt32BE(Math.ceil((now + 3 * GROUP_LIMITS.ageMs) / 3_600_000));
    return Buffer.concat([body, this.#mac(agent, body)]);
  }

  admits(agent: string, pass: Uint8Array, now: number): boolean {
    if (pass.length !== BODY_BYTES + MAC_BYTES) return false;
    const body = Buffer.from(pass.subarray(0, BODY_BYTES));
    return timingSafeEqual(pass.subarray(BODY_BYTES), this.#mac(agent, body)) && now < body.readUInt32BE() * 3_600_000;
  }

  #mac(agent: string, body: Uint8Array): Uint8Array {
    return createHmac('sha256', this.#secret).update(body).update(agent).digest().subarray(0, MAC_BYTES);
  }
}
