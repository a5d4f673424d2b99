// The .tdsl language. Every decision needs at most a few tokens of lookahead: where two constructs
// begin alike (an expression and an assignment, a call and a reduction), one rule takes both, and
// frontend/syntax/ tells them apart.
grammar Tdsl;

program : declaration* EOF;
wholeExpression : expression EOF;

declaration
  : 'import' (library=name | path=STRING) ('as' alias=name)? ';'           # importDeclaration
  | 'mesh' definition (',' definition)* ','? ';'                          # meshDeclaration
  | 'const' definition (',' definition)* ','? ';'                         # constDeclaration
  | 'dim' bound (',' bound)* ','? ';'                                     # dimDeclaration
  | 'struct' name generics? '{' (field (',' field)* ','?)? '}'            # structDeclaration
  | exported='export'? manual? 'fn' signature block                       # functionDeclaration
  | 'extern' manual? 'fn' signature ('=' symbol=STRING)? ';'              # externDeclaration
  ;

definition : name '=' expression;
bound : name '<=' expression;
field : name ':' type ('as' STRING)?;
manual : 'manual' '(' name (',' name)* ','? ')';
generics : '<' name (',' name)* ','? '>';

signature : name generics? '(' (parameter (',' parameter)* ','?)? ')' ('->' type)?;
parameter : inout='inout'? name (':' type ('as' STRING)?)? ('=' expression)?;

// Types

type
  : name ('.' name)? typeArguments? shape?                                # namedType
  | '[' type ';' dimension ']'                                            # arrayType
  | '(' (member (',' member)* comma=','?)? ')'                            # tupleType
  ;

member : (name ':')? type;
typeArguments : '<' size (',' size)* ','? '>';
shape : '[' (dimension (',' dimension)* ','?)? ']';
dimension : ellipsis='...' | size ('@' placement)?;
placement : open='?' | name | '(' (name (',' name)* ','?)? ')';

// In a type `@` places a dimension and `>` closes a list, so sizes have operators of their own.
size
  : <assoc=right> size op='**' size
  | op='-' size
  | size op=('*' | '/' | '//' | '%') size
  | size op=('+' | '-') size
  | postfix
  ;

// Statements

block : '{' statement* '}';

statement
  : keyword=('let' | 'var') pattern binders? (':' type)? '=' expression ';'   # bindStatement
  | 'return' expression? ';'                                              # returnStatement
  | conditional                                                           # ifStatement
  | 'for' pattern 'in' expression block                                   # forStatement
  | 'while' expression block                                              # whileStatement
  | expression (assignment expression)? ';'                               # expressionStatement
  ;

conditional : 'if' expression block ('else' 'if' expression block)* ('else' block)?;
assignment
  : '=' | '+=' | '-=' | '*=' | '/=' | '//=' | '%=' | '&=' | '|=' | '^=' | '?=' | '?+=' | '?-=' | '?*='
  ;
pattern : name | '(' pattern (',' pattern)* comma=','? ')';
binders : '[' binder (',' binder)* ','? ']';
binder : name ('in' expression)?;

// Expressions, tightest first

expression : operation | closure;

closure : '|' (closureParameter (',' closureParameter)*)? '|' (block | expression);
closureParameter : inout='inout'? name (':' type)?;

operation
  : <assoc=right> operation op='**' operation
  | operation op='??' operation
  | op=('-' | '+' | '~') operation
  | operation op=('*' | '@' | '/' | '//' | '%') operation
  | operation op=('+' | '-') operation
  | operation op=('<<' | '>>') operation
  | operation op='&' operation
  | operation op='^' operation
  | operation op='|' operation
  | operation op=('==' | '!=' | '<' | '<=' | '>' | '>=') operation
  | op='not' operation
  | operation op='and' operation
  | operation op='or' operation
  | operation op='..' operation
  | postfix
  ;

postfix : atom suffix*;

suffix
  : '(' (argument (',' argument)* ('for' binder (',' binder)*)? ','?)? ')'    # callSuffix
  | '[' subscript (',' subscript)* ','? ']'                               # subscriptSuffix
  | '.' name                                                              # memberSuffix
  ;

argument : (name '=')? inout='inout'? expression;

subscript
  : ellipsis='...'
  | begin=expression slice?
  | slice
  ;
slice : ':' end=expression? (':' step=expression?)?;

atom
  : name
  | token=(INTEGER | FLOAT | STRING | 'true' | 'false' | 'None')
  | open='(' (expression (',' expression)* comma=','?)? ')'
  | open='[' (expression (',' expression)* ','?)? ']'
  ;

// Words that only begin a declaration are free to be names.
name : NAME | 'dim' | 'mesh' | 'manual';

NAME : [a-zA-Z_] [a-zA-Z0-9_]*;
INTEGER : DIGITS | '0' [xX] [0-9a-fA-F]+ ('_' [0-9a-fA-F]+)*;
FLOAT : DIGITS ('.' DIGITS EXPONENT? | EXPONENT);
STRING : '"' ~["\r\n]* '"';
COMMENT : '#' ~[\r\n]* -> skip;
SPACE : [ \t\r\n\f]+ -> skip;

// Mistakes become tokens, so that they are reported like any other syntax error.
OPEN_STRING : '"' ~["\r\n]*;
STRAY : .;

fragment DIGITS : [0-9]+ ('_' [0-9]+)*;
fragment EXPONENT : [eE] [+-]? [0-9]+;
