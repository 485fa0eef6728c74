# A tag such as v0.1.0 publishes the wheel and the image, each signed with this workflow's Sigstore identity.
# It needs the variables IMAGE and REGISTRY_USER, and the secret REGISTRY_TOKEN. See docs/operations.md.
name: Release

on:
  push:
    tags: ["v*"]

permissions: {}

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - name: Allow user namespaces
        run: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0
      - name: Test
        run: sudo make test

  release:
    needs: test
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    permissions:
      contents: write
      id-token: write
    env:
      IMAGE: ${{ vars.IMAGE }}
    steps:
      - uses: actions/checkout@08c6903cd8c0fde910a37f88322edcfb5dd907a8 # v5.0.0
        with:
          persist-credentials: false
      - uses: sigstore/cosign-installer@faadad0cce49287aee09b3a48701e75088a2c6ad # v4.0.0
        with:
          cosign-release: v3.0.4
      - name: Check the names
        run: |
          version=$(python3 -c 'import tomllib; print(tomllib.load(open("pyproject.toml", "rb"))["project"]["version"])')
          [ "$GITHUB_REF_NAME" = "v$version" ] || { echo "The tag must be v$version, as in pyproject.toml."; exit 1; }
          [[ $IMAGE == */*/* ]] || { echo "Set the variable IMAGE to REGISTRY/OWNER/NAME."; exit 1; }
      - name: Build
        run: |
          docker build --pull --tag "$IMAGE:$GITHUB_REF_NAME" .
          docker build --target wheel --output dist .
          docker run --rm --read-only "$IMAGE:$GITHUB_REF_NAME" --version
      - name: Push
        env:
          REGISTRY_USER: ${{ vars.REGISTRY_USER }}
          # Never the job's own token, which can write to the repository, since IMAGE may name any registry.
          REGISTRY_TOKEN: ${{ secrets.REGISTRY_TOKEN }}
        run: |
          printenv REGISTRY_TOKEN | docker login --username "$REGISTRY_USER" --password-stdin "${IMAGE%%/*}"
          docker push "$IMAGE:$GITHUB_REF_NAME"
          docker inspect --format '{{index .RepoDigests 0}}' "$IMAGE:$GITHUB_REF_NAME" >dist/image.txt
      - name: Sign and verify
        run: |
          identity=$GITHUB_SERVER_URL/$GITHUB_WORKFLOW_REF
          issuer=https://token.actions.githubusercontent.com
          wheel=$(echo dist/*.whl)
          image=$(cat dist/image.txt)
          cosign sign-blob --yes --bundle "$wheel.sigstore.json" "$wheel"
          cosign sign --yes "$image"
          cosign verify-blob --certificate-identity "$identity" --certificate-oidc-issuer "$issuer" --bundle "$wheel.sigstore.json" "$wheel"
          cosign verify --certificate-identity "$identity" --certificate-oidc-issuer "$issuer" "$image"
      - name: Publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --notes-file CHANGELOG.md
