import { afterAll, beforeAll, describe, expect, it } from 'vitest';
import { describeWith } from '../../test/support/needs.ts';
import type { AttestationPolicyOptions, AttesterOptions } from '../src/attestation/index.ts';
import { Key } from '../src/extension.ts';
import { expectRefusal } from './support/appraisal.ts';
import { callee, sendOf } from './support/parties.ts';
import { snpGuest } from './support/snp.ts';
import { SWTPM_PROGRAMS, startSwtpm } from './support/swtpm.ts';
import { tdxGuest } from './support/tdx.ts';

interface Machine {
  attester: AttesterOptions;
  policy: AttestationPolicyOptions;
}

/** A caller and a callee, each with a policy that accepts only the other's machine. */
async function pair(calling: Machine, called: Machine) {
  const agent = await callee({ attester: called.attester, callerAttestation: calling.policy });
  return { agent, caller: { attester: calling.attester, calleeAttestation: called.policy, seal: true } };
}

async function expectSealedCall(calling: Machine, called: Machine) {
  const { agent, caller } = await pair(calling, called);
  const params = await agent.prepare(caller, { params: sendOf('For attested eyes only.') });
  expect(JSON.stringify(params)).not.toContain('attested eyes');
  const { sealedParts, record } = await agent.check(params);
  expect(sealedParts).toEqual([{ text: 'For attested eyes only.' }]);
  expect(record).toMatchObject({ caller_attestation: 'hardware' });
}

describeWith(SWTPM_PROGRAMS, 'with swtpm on both sides', () => {
  const tpms: Awaited<ReturnType<typeof startSwtpm>>[] = [];
  beforeAll(async () => {
    for (const software of ['caller 1.0', 'agent 1.0']) tpms.push(await startSwtpm(software));
  });
  afterAll(() => Promise.all(tpms.map((tpm) => tpm.close())));

  it('a sealed call goes through, until either side runs something else', async () => {
    const [calling, called] = [tpms[0]!, tpms[1]!];
    await expectSealedCall(calling, called);

    const { agent, caller } = await pair(calling, called);
    await calling.measure('an implant');
    await expectRefusal(agent.call(caller), "the caller's attestation did not appraise: The PCR digest");
    await called.measure('an implant');
    await expectRefusal(agent.prepare(caller), 'PCR digest');
  });
});

describe('with SEV-SNP and TDX under test roots', async () => {
  const [snp, tdx] = [await snpGuest(), await tdxGuest()];
  const software: AttesterOptions = { platform: 'software-only' };

  it('a sealed call goes through in each direction', async () => {
    await expectSealedCall(snp, tdx);
    await expectSealedCall(tdx, snp);
  });

  it('neither side can step down to software-only', async () => {
    const { agent, caller } = await pair(snp, tdx);
    await expectRefusal(agent.call({ ...caller, attester: software }), 'requires a hardware-attested caller');
    await expectRefusal(agent.call({ ...caller, attester: undefined }), 'offered none');
    const downgraded = await pair(snp, { ...tdx, attester: software });
    await expectRefusal(downgraded.agent.prepare(downgraded.caller), 'software-only');
  });

  it("an earlier call's evidence does not serve a later one", async () => {
    const { agent, caller } = await pair(snp, tdx);
    const [earlier, later] = [await agent.prepare(caller), await agent.prepare(caller)];
    const offerIn = (params: any) => params.message.metadata[Key.callerOffer];
    offerIn(later).attestation.evidence = offerIn(earlier).attestation.evidence;
    await expectRefusal(agent.check(later), 'another channel key or nonce');
  });

  it("a caller cannot have a callee's hardware answer a challenge for it", async () => {
    const { agent } = await pair(snp, snp);
    const { challenge } = await agent.verifier.offer('nonce');
    await expect(agent.verifier.offer(challenge)).rejects.toMatchObject({ code: 'TRANSPORT_ERROR' });
  });
});
