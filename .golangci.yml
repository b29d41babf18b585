version: "2"
linters:
  default: standard
  enable: [misspell, revive, unconvert]
  settings:
    misspell:
      mode: restricted
    revive:
      rules:
        - name: exported
          arguments: [disable-stuttering-check]
        - name: package-comments
        - name: error-return
        - name: error-strings
        - name: unreachable-code
    staticcheck:
      dot-import-whitelist:
        - github.com/mmcloughlin/avo/build
        - github.com/mmcloughlin/avo/operand
